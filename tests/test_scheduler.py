"""How episodes are cut up and scheduled, with a fake in place of the compiled program."""

import threading

import numpy as np
import pytest
from helpers import grid_of, scale, shift

from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.rollout.device.launch import rounded_up
from rbench_jax.rollout.request import Request, Stopwatch
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.rollout.threads.pool import Lanes, play_on_threads
from rbench_jax.rollout.work import Work
from rbench_jax.tasks.card import load_card


class Countdown:
    """Episode i lasts `lengths[i]` segments, earns i in each, and carries its own place."""

    def __init__(self, lengths, width=8):
        self.lengths = np.array(lengths)
        self.size = len(lengths)
        self.width = width
        self.block_sizes = []
        self.under_way = 0
        self.most_under_way = 0
        self._lock = threading.Lock()

    def advance(self, lanes):
        fresh = len(lanes) if isinstance(lanes, range) else 0
        if fresh:
            zeros = np.zeros(fresh, int)
            lanes = Lanes(np.array(lanes), zeros, zeros, zeros, np.array(lanes)[:, None])
        lanes = lanes._replace(steps=lanes.steps + 1, returns=lanes.returns + lanes.carried[:, 0])
        ended = lanes.steps == self.lengths[lanes.place]
        with self._lock:
            self.block_sizes.append(lanes.size)
            self.most_under_way = max(self.most_under_way, self.under_way + fresh)
            self.under_way += fresh - ended.sum()
        return lanes, ended


def play(players, threads):
    return list(play_on_threads(iter(players), threads, lambda _: None))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_episode_is_played_once_to_its_end(threads):
    rng = np.random.default_rng(0)
    players = [Countdown(rng.integers(1, 9, size)) for size in (1, 7, 8, 3000, 9)]
    reports = play(players, threads)
    for player in players:
        its = [report for report in reports if report.player is player]
        lanes = Lanes.join([report.lanes for report in its])
        order = np.argsort(lanes.place)
        np.testing.assert_array_equal(lanes.place[order], np.arange(player.size))
        np.testing.assert_array_equal(lanes.returns[order], np.arange(player.size) * player.lengths)
        assert [report.is_last for report in its] == [False] * (len(its) - 1) + [True]


def test_blocks_stay_full_and_few_lanes_are_under_way():
    player = Countdown(np.random.default_rng(0).integers(1, 17, 5000))
    play([player], threads=1)
    assert max(player.block_sizes) == player.width
    assert np.mean(player.block_sizes) > 0.99 * player.width
    assert player.most_under_way <= 512


def test_an_error_or_an_early_exit_stops_every_thread():
    class Failing(Countdown):
        def advance(self, lanes):
            raise ZeroDivisionError

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        play([Countdown([10**9] * 3), Failing([1])], threads=3)
    reports = play_on_threads(iter([Countdown([1]), Countdown([10**9])]), 2, lambda _: None)
    next(reports)
    reports.close()
    assert threading.active_count() == before


def work_of(conditions, seeds, only=None):
    scenarios = Plan.bind(load_card("hopper"), load_grid(grid_of(conditions)), 50).scenarios
    everything = list(range(len(scenarios)))
    batch = ConditionBatch.of(scenarios, FastEngine, np.dtype(np.float32))
    return Work(Request(None, scenarios, everything, seeds), batch, everything, everything, only)


@pytest.mark.parametrize("only", [None, np.array([1, 2, 40, 41, 59])])
def test_waves_hold_each_episode_once_within_their_bounds(only):
    conditions = {"a": [], "b": [scale("gravity", 2)], "c": [shift("action/gauss")]}
    work = work_of(conditions, range(100, 120), only)
    waves = list(work.waves(most_episodes=7, most_bytes=2 * work.table_plan.bytes_per_seed))
    assert all(len(wave.number) <= 7 and len(wave.seeds) <= 2 for wave in waves)
    played = [
        (wave.seeds[seed], member)
        for wave in waves
        for seed, member in zip(wave.seed, wave.member, strict=True)
    ]
    assert played == [(100 + n // 3, n % 3) for n in (range(60) if only is None else only)]


def test_conditions_share_a_stream_only_where_they_draw_alike():
    conditions = {f"noise{sigma}": [shift("action/gauss", sigma=sigma)] for sigma in (0.1, 0.2)}
    conditions |= {f"push{every}": [shift("dynamics/push", interval=every)] for every in (7, 9)}
    work = work_of(conditions, range(5, 8))
    pushes, noise = work.table_plan.tables([5, 6, 7]).draws
    assert (len(pushes.for_steps), len(noise.for_steps)) == (2, 1)
    salt = work.conditions.scenarios[0].effects[0].salt
    expected = np.random.default_rng([6, salt]).standard_normal((50, 3))
    np.testing.assert_array_equal(noise.for_steps[0, 1, 1:], expected.astype(np.float32))


def test_sizes_are_rounded_up_by_less_than_half():
    assert [rounded_up(count) for count in range(1, 10)] == [1, 2, 3, 4, 6, 6, 8, 8, 12]


def test_overlapping_spans_count_once():
    assert Stopwatch(spans=[(5, 6), (0, 2), (1, 3), (1.5, 2)]).rollout_seconds == 4
