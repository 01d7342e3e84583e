"""Replay one episode of a result into a video and a plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.names import file_name
from rbench_jax.playback.headless import require_rendering
from rbench_jax.playback.plot import write_plot
from rbench_jax.playback.rebuild import job_of
from rbench_jax.playback.trace import Tracer
from rbench_jax.results.result import Result
from rbench_jax.results.store import link_video


class Message(NamedTuple):
    """A line for the user. A warning says that the episode shown is not the one scored."""

    text: str
    is_warning: bool = False


def choose_episode(result: Result, condition: str, episode: str) -> int:
    """A position in the condition's `returns`. The worst is one that diverged, if any did."""
    conditions = result.record.conditions
    if condition not in conditions:
        raise InputError(unknown("condition", condition, conditions))
    if conditions[condition].is_skipped:
        raise InputError(f"{condition!r} was skipped, so it has no episodes")
    returns = np.array(conditions[condition].returns, float)
    if episode == "worst":
        return int(returns.argmin())
    if not episode.isdecimal() or int(episode) >= len(returns):
        raise InputError(f"--episode should be 'worst', or a number from 0 to {len(returns) - 1}")
    return int(episode)


def sim_env_of(result: Result, condition: str, checkpoint: int) -> int:
    """The `sim_env_idx` of its episodes. The grid keeps its order where JSON keys may not."""
    provenance = result.record.provenance
    names = [entry.name for entry in provenance.grid.grid]
    return names.index(condition) * len(provenance.checkpoint_digests) + checkpoint


def replay(
    path: Path, condition: str, episode: str, out: Path | None, video: bool
) -> Iterator[Message]:
    """Play an episode of a result file again, write its plot and video, and say what happens."""
    result = Result.load(path)
    with located(path):
        number = choose_episode(result, condition, episode)
        record = result.record
        checkpoint, position = divmod(number, record.episodes)
        job = job_of(result, checkpoint)
    if video:
        require_rendering(job.plan.nominal.task)
    tracer = Tracer(job)
    shifted = tracer.trace(condition, position)
    traces = [shifted, tracer.trace_nominal(position)]
    recorded = record.conditions[condition].returns[number]
    name = f"{condition}, episode {number} (seed {job.seeds[position]})"
    same = shifted.has_return(recorded)
    if same:
        yield Message(
            f"{name}: {shifted.ending} after {len(shifted.seconds)} steps "
            f"with return {shifted.episode_return:.2f}, as recorded"
        )
    else:
        shifted.title += " (NOT the scored episode)"
        yield Message(
            f"{name} gives a return of {shifted.episode_return:.2f} here, but {recorded} was "
            "recorded, so this is not the scored episode. Episodes are chaotic: "
            "replay with the versions and on the kind of machine that scored it",
            is_warning=True,
        )
    if not all(len(trace.seconds) for trace in traces):
        raise InputError(
            "the episode diverged at its first step, so there is nothing to show", str(path)
        )

    folder = out or path.with_suffix("") / "replays"
    stem = file_name(f"{condition}_episode_{number:04d}")
    with located(folder):
        folder.mkdir(parents=True, exist_ok=True)
        plot_path = folder / f"{stem}.png"
        write_plot(plot_path, traces, f"{record.method}: {name}")
        yield Message(f"wrote {plot_path}")
        if not video:
            return
        from rbench_jax.playback.video import write_video  # needs the extra

        video_path = folder / f"{stem}.mp4"
        write_video(video_path, traces)
        yield Message(f"wrote {video_path}")
        if same and not out:
            link_video(result, sim_env_of(result, condition, checkpoint), position, video_path)
