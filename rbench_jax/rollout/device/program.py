"""A study as one program. Lanes are refilled, advanced and retired without leaving the device.

Lanes come in groups. A group has one policy, and its own queue of episodes and table of results,
so groups are mapped over, and sharded among devices, without ever talking to each other.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rbench_jax.policies.policy import Weights
from rbench_jax.rollout.executables import Unit
from rbench_jax.rollout.program import SEGMENT, Program, Status, Stepping, Tally, grouped, joined
from rbench_jax.rollout.tables import Tables

_GROUPS = "groups"


class Queue(NamedTuple):
    """The episodes of each group, as positions in the tables. Only the first `size` count."""

    policy: Array | np.ndarray  # a position among the stacked weights
    size: Array | np.ndarray
    condition: Array | np.ndarray
    seed: Array | np.ndarray


class Inputs(NamedTuple):
    """What stays fixed while the queues are played. Each device has all weights and tables."""

    queue: Queue
    weights: Weights
    tables: Tables[Array] | Tables[np.ndarray]


class Totals(NamedTuple):
    """Of episodes so far. A return is `reward` + `reward_error`, which keeps float64's digits."""

    steps: Array
    reward: Array
    reward_error: Array
    status: Array
    doubt: Array


class Results(NamedTuple):
    """For each place in a queue, once its episode has ended."""

    totals: Totals
    summary: Array  # packed


class Pool(NamedTuple):
    """Each group's state between segments."""

    started: Array  # how many episodes of the queue have been given a lane
    running: Array
    place: Array  # in the queue, of each lane's episode
    carried: Array  # packed
    totals: Totals
    results: Results


class Progress(NamedTuple):
    """What the host hears of each group's segment."""

    unfinished: Array  # episodes that are running or still to start
    place: Array
    first_step: Array
    valid_steps: Array  # or -1 in an idle lane
    rows: Array  # lane, step, column


class _Lanes(NamedTuple):
    """What each lane is playing: its positions in the tables, and its packed `Episode`."""

    condition: Array
    seed: Array
    episodes: Array


def _empty_pool(program: Program, queue: Queue) -> Pool:
    def zeros(*shape: int) -> Array:
        return jnp.zeros(shape, program.dtype)

    lanes = program.lanes
    length = len(queue.seed)
    return Pool(
        started=jnp.zeros((), jnp.int32),
        running=jnp.zeros(lanes, bool),
        place=jnp.zeros(lanes, jnp.int32),
        carried=zeros(lanes, program.carried.width),
        totals=Totals(*zeros(len(Totals._fields), lanes)),
        results=Results(
            Totals(*zeros(len(Totals._fields), length)), zeros(length, program.summary.width)
        ),
    )


def _added(totals: Totals, tally: Tally) -> Totals:
    """Knuth's two-sum finds what the addition of a segment's reward rounds away."""
    reward = totals.reward + tally.reward
    kept = reward - totals.reward
    lost = (totals.reward - (reward - kept)) + (tally.reward - kept)
    steps = totals.steps + tally.steps
    return Totals(steps, reward, totals.reward_error + lost, tally.status, tally.doubt)


def _refilled(
    program: Program, pool: Pool, queue: Queue, weights: Weights, tables: Tables[Array]
) -> tuple[Pool, _Lanes]:
    """For one group: idle lanes take the next episodes of the queue."""
    offered = pool.started + jnp.cumsum(~pool.running, dtype=jnp.int32) - 1
    is_fresh = ~pool.running & (offered < queue.size)
    place = jnp.where(is_fresh, offered, pool.place)
    condition = jnp.asarray(queue.condition)[place]
    seed = jnp.asarray(queue.seed)[place]
    lanes = _Lanes(condition, seed, tables.episodes(condition, seed))
    fresh = program.start(weights, lanes.episodes, tables.seeds[seed])
    pool = pool._replace(
        started=pool.started + is_fresh.sum(dtype=jnp.int32),
        running=pool.running | is_fresh,
        place=place,
        carried=jnp.where(is_fresh[:, None], fresh, pool.carried),
        totals=Totals(*(jnp.where(is_fresh, 0, total) for total in pool.totals)),
    )
    return pool, lanes


def _retired(
    program: Program, pool: Pool, queue: Queue, carried: Array, tally: Tally, rows: Array
) -> tuple[Pool, Progress]:
    """For one group, after a segment: lanes that have ended leave their results."""
    goes_on = tally.status == int(Status.RUNNING)
    totals = _added(pool.totals, tally)
    # The other lanes write past the end, which is dropped.
    destination = jnp.where(pool.running & ~goes_on, pool.place, len(queue.seed))
    results = jax.tree.map(
        lambda table, values: table.at[destination].set(values, mode="drop"),
        pool.results,
        Results(totals, carried[:, program.summary_columns]),
    )
    valid_steps = tally.steps - (tally.status == int(Status.DIVERGED))
    progress = Progress(
        unfinished=goes_on.sum(dtype=jnp.int32) + queue.size - pool.started,
        place=pool.place,
        first_step=pool.totals.steps.astype(jnp.int32),
        valid_steps=jnp.where(pool.running, valid_steps, -1).astype(jnp.int32),
        rows=rows,
    )
    pool = pool._replace(running=goes_on, carried=carried, totals=totals, results=results)
    return pool, progress


def _play_segment(
    program: Program, pool: Pool, queue: Queue, stacked: Weights, tables: Tables[Array]
) -> tuple[Pool, Progress]:
    """For all the groups of one device. Its length is fixed, so the host need not be asked."""
    weights = jax.tree.map(lambda leaf: leaf[queue.policy], stacked)
    refill = jax.vmap(partial(_refilled, program), in_axes=(0, 0, 0, None))
    pool, lanes = refill(pool, queue, weights, tables)
    # Only the policy needs the groups. With one axis of lanes, the rest needs no transposes.
    condition, seed, episodes = joined(lanes)
    episode = program.episodes.unpack(episodes)
    first_step = joined(pool.totals.steps).astype(jnp.int32)

    def step(stepping: Stepping, number: Array) -> tuple[Stepping, Array]:
        draws = tables.step_draws(condition, seed, first_step + number)
        return program.step(weights, episode, tables.seeds[seed], draws, stepping, stacked=True)

    stepping = program.begin_segment(joined(pool.carried), joined(pool.running))
    stepping, rows = lax.scan(step, stepping, jnp.arange(SEGMENT, dtype=jnp.int32))
    stepped = program.end_segment(stepping), stepping.tally, rows.swapaxes(0, 1)
    return jax.vmap(partial(_retired, program))(pool, queue, *grouped(stepped, len(queue.size)))


def _mesh(devices: tuple[jax.Device, ...]) -> Mesh:
    return Mesh(np.array(devices), (_GROUPS,))


def shardings(inputs: Inputs, devices: tuple[jax.Device, ...]) -> Inputs:
    """For each leaf of the inputs: groups are dealt out among the devices."""
    by_group = NamedSharding(_mesh(devices), PartitionSpec(_GROUPS))
    everywhere = NamedSharding(_mesh(devices), PartitionSpec())
    queue = jax.tree.map(lambda _: by_group, inputs.queue)
    return jax.tree.map(lambda _: everywhere, inputs)._replace(queue=queue)


def units(program: Program, shapes: Inputs, devices: tuple[jax.Device, ...]) -> list[Unit]:
    """The functions to compile: from the queues to an empty pool, and one segment of all groups."""
    by_group = PartitionSpec(_GROUPS)
    everywhere = PartitionSpec()
    sharded = partial(jax.shard_map, mesh=_mesh(devices), out_specs=by_group, check_vma=False)
    empty_groups = jax.vmap(partial(_empty_pool, program))

    def empty_pool(queue: Queue) -> Pool:
        return sharded(empty_groups, in_specs=by_group)(queue)

    def play_segment(pool: Pool, inputs: Inputs) -> tuple[Pool, Progress]:
        in_specs = by_group, by_group, everywhere, everywhere
        return sharded(partial(_play_segment, program), in_specs=in_specs)(pool, *inputs)

    inputs = jax.tree.map(
        lambda leaf, sharding: leaf.update(sharding=sharding), shapes, shardings(shapes, devices)
    )
    pool = jax.tree.map(
        lambda leaf: leaf.update(sharding=inputs.queue.seed.sharding),
        jax.eval_shape(empty_groups, shapes.queue),
    )
    return [Unit(empty_pool, (inputs.queue,)), Unit(play_segment, (pool, inputs), donated=(0,))]
