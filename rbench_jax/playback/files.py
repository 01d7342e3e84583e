"""Replay one episode of a result into a video and a plot."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rbench_jax.errors import InputError, ProtocolWarning, located, require_type, unknown
from rbench_jax.files.names import file_name
from rbench_jax.playback.headless import require_rendering
from rbench_jax.playback.plot import episode_figure
from rbench_jax.playback.rebuild import AS_RECORDED, GivenPolicy, job_of
from rbench_jax.playback.trace import Trace, Tracer
from rbench_jax.reporting import drawing
from rbench_jax.results.model import ConditionEntry
from rbench_jax.results.result import Result
from rbench_jax.results.store import link_video

NOT_THE_SAME = (
    "Episodes are chaotic: use the same policy, with the versions and on the kind of machine "
    "that scored it"
)


class Message(NamedTuple):
    """A line for the user. A warning says that the episode shown is not the one scored."""

    text: str
    is_warning: bool = False


def played_entry(result: Result, condition: str) -> ConditionEntry:
    """The entry of a condition that has episodes."""
    require_type("condition", condition, str, "a condition's name")
    conditions = result.record.conditions
    if condition not in conditions:
        raise InputError(unknown("condition", condition, conditions))
    if conditions[condition].is_skipped:
        raise InputError(f"{condition!r} was skipped, so it has no episodes")
    return conditions[condition]


def seeds_of(result: Result, condition: str) -> range:
    """Those that each checkpoint played under the condition."""
    first = result.record.seed
    return range(
        first, first + len(played_entry(result, condition).returns) // len(result.checkpoints)
    )


def replays_folder(path: Path) -> Path:
    """Beside a result file."""
    return path.with_suffix("") / "replays"


def choose_episode(result: Result, condition: str, episode: str) -> int:
    """A position in the condition's `returns`. The worst is one that diverged, if any did."""
    returns = np.array(played_entry(result, condition).returns, float)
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


@dataclass(frozen=True, repr=False)
class Replay:
    """A scored episode and the nominal one of its seed, played again."""

    method: str
    condition: str
    #: Its position in the condition's `returns`, and the value there.
    number: int
    recorded: float | None
    shifted: Trace
    nominal: Trace

    @classmethod
    def of(cls, result: Result, condition: str, episode: str, given: GivenPolicy) -> Replay:
        """Play both episodes."""
        number = choose_episode(result, condition, episode)
        record = result.record
        seeds = seeds_of(result, condition)
        checkpoint, position = divmod(number, len(seeds))
        tracer = Tracer(job_of(result, checkpoint, given))
        seeds = seeds[position : position + 1]
        (shifted,) = tracer.traces(condition, seeds)
        (nominal,) = tracer.nominal_traces(seeds)
        if not (len(shifted.seconds) and len(nominal.seconds)):
            raise InputError("the episode diverged at its first step, so there is nothing to show")
        recorded = record.conditions[condition].returns[number]
        if not shifted.has_return(recorded):
            shifted.title += " (NOT the scored episode)"
        return cls(record.method, condition, number, recorded, shifted, nominal)

    @property
    def is_as_recorded(self) -> bool:
        """Whether it gave the return in the result."""
        return self.shifted.has_return(self.recorded)

    @property
    def _name(self) -> str:
        return f"{self.condition}, episode {self.number} (seed {self.shifted.seed})"

    def __repr__(self) -> str:
        shifted = self.shifted
        if self.is_as_recorded:
            return (
                f"{self._name}: {shifted.ending} after {len(shifted.seconds)} steps "
                f"with return {shifted.episode_return:.2f}, as recorded"
            )
        return (
            f"{self._name} gives a return of {shifted.episode_return:.2f} here, but "
            f"{self.recorded} was recorded, so this is not the scored episode. {NOT_THE_SAME}"
        )

    def plot(self) -> Figure:
        """Both episodes against time."""
        with drawing.style():
            return episode_figure(self.shifted, self.nominal, f"{self.method}: {self._name}")

    def save(self, out: str | Path, *, video: bool = False) -> list[Path]:
        """Write the plot, and then any video, in the folder `out`."""
        require_type("out", out, str | PathLike, "a path")
        stem = file_name(f"{self.condition}_episode_{self.number:04d}")
        paths = [Path(out, f"{stem}.png")]
        if video:
            require_rendering(self.shifted.scenario.task)
        with located(out), drawing.style():
            Path(out).mkdir(parents=True, exist_ok=True)
            self.plot().savefig(paths[0])
            if video:
                from rbench_jax.playback.video import write_video  # needs the extra

                paths.append(Path(out, f"{stem}.mp4"))
                write_video(paths[1], [self.shifted, self.nominal])
        return paths


def replay_episode(
    result: Result | str | Path,
    condition: str,
    episode: int | str = "worst",
    *,
    policy: object = None,
    params: object = None,
    memory: object = None,
) -> Replay:
    """Play an episode of a result again. `episode` is a position in the condition's `returns`.

    `policy`, `params` and `memory` are as for `evaluate`. They are needed only where a result was
    read from its file, and its policy is not at the path that it records.
    """
    result = result if isinstance(result, Result) else Result.load(result)
    played = Replay.of(result, condition, str(episode), GivenPolicy(policy, params, memory))
    if not played.is_as_recorded:
        warnings.warn(str(played), ProtocolWarning, stacklevel=2)
    return played


def replay(
    path: Path,
    condition: str,
    episode: str,
    out: Path | None,
    video: bool,
    given: GivenPolicy = AS_RECORDED,
) -> Iterator[Message]:
    """Play an episode of a result file again, write its plot and video, and say what happens."""
    result = Result.load(path)
    with located(path):
        played = Replay.of(result, condition, episode, given)
    yield Message(str(played), is_warning=not played.is_as_recorded)
    paths = played.save(out or replays_folder(path), video=video)
    if video and played.is_as_recorded and not out:
        checkpoint, position = divmod(played.number, len(seeds_of(result, condition)))
        link_video(result, sim_env_of(result, condition, checkpoint), position, paths[-1])
    yield from (Message(f"wrote {written}") for written in paths)
