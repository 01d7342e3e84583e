"""Replay one episode of a result into a video and a plot."""

import math
from collections.abc import Iterator
from pathlib import Path

from rbench_jax.errors import InputError, located
from rbench_jax.files.names import file_name
from rbench_jax.playback.plot import write_plot
from rbench_jax.playback.rerun import choose_episode, job_of, trace_beside_nominal
from rbench_jax.results.result import Result
from rbench_jax.results.store import link_video

#: The replayed return is the recorded one if it is this close, relatively.
SAME_RETURN = 1e-5


def replay(
    path: Path, condition: str, episode: str, out: Path | None, video: bool
) -> Iterator[tuple[bool, str]]:
    """Yields lines for the user, each with whether it is a warning that the episode is not the one scored."""
    result = Result.load(path)
    with located(path):
        number = choose_episode(result, condition, episode)
        checkpoint, position = divmod(number, result.data["episodes"])
        job = job_of(result, checkpoint)
    traces, recorded = (
        trace_beside_nominal(job, condition, position),
        result[condition]["returns"][number],
    )
    replayed, name = (
        traces[0].episode_return,
        f"{condition}, episode {number} (seed {job.seeds[position]})",
    )
    same = (
        math.isnan(replayed)
        if recorded is None
        else math.isclose(replayed, recorded, rel_tol=SAME_RETURN, abs_tol=1e-4)
    )
    if same:
        yield (
            False,
            f"{name}: {traces[0].ending} after {len(traces[0].seconds)} steps with return {replayed:.2f}, as recorded",
        )
    else:
        traces[0].title += " (NOT the scored episode)"
        yield (
            True,
            (
                f"{name} gives a return of {replayed:.2f} here, but {recorded} was recorded, "
                "so this is not the scored episode. "
                "Episodes are chaotic: replay with the versions and on the kind of machine that scored it"
            ),
        )
    if not all(len(trace.seconds) for trace in traces):
        raise InputError(
            "the episode diverged at its first step, so there is nothing to show", str(path)
        )
    folder = out or path.with_suffix("") / "replays"
    stem = file_name(f"{condition}_episode_{number:04d}")
    with located(folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_plot(folder / f"{stem}.png", traces, f"{result.data['method']}: {name}")
        yield False, f"wrote {folder / stem}.png"
        if video:
            from rbench_jax.playback.video import write_video  # needs the extra

            write_video(folder / f"{stem}.mp4", traces)
            yield False, f"wrote {folder / stem}.mp4"
            if same and not out:
                checkpoints = len(result.provenance["checkpoint_digests"])
                link_video(
                    result,
                    list(result.conditions).index(condition) * checkpoints + checkpoint,
                    position,
                    folder / f"{stem}.mp4",
                )
