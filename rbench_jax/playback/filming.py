"""The videos of an evaluation: some of its episodes, played again once the result is saved."""

import itertools
from collections.abc import Iterator

from rbench_jax.errors import located
from rbench_jax.evaluation.job import Job
from rbench_jax.playback.trace import Tracer, of_checkpoint
from rbench_jax.playback.video import write_video
from rbench_jax.results.result import Result
from rbench_jax.results.store import VIDEOS, link_video


def film(job: Job, result: Result) -> Iterator[str]:
    """Write the videos, and enter them in the episodes' records. Yields why any is missing."""
    assert result.path
    folder = result.path.with_suffix("") / VIDEOS
    names = {position: job.plan.grid.conditions[position].name for position in job.played}
    wanted = job.options.video_conditions or names.values()
    positions = [position for position, name in names.items() if name in wanted]
    episodes = sorted(job.options.video_episodes or [0])
    checkpoints = len(job.policy_set.policies)
    for checkpoint in range(checkpoints):
        tracer = Tracer(of_checkpoint(job, checkpoint))
        for position, episode in itertools.product(positions, episodes):
            (trace,) = tracer.traces(names[position], job.seeds[episode : episode + 1])
            returns = result.entries[names[position]].returns
            missing = f"condition {names[position]!r}, seed {trace.seed}, has no video"
            if not trace.has_return(returns[checkpoint * len(job.seeds) + episode]):
                yield f"{missing}: played again, it gives another return"
            elif not len(trace.seconds):
                yield f"{missing}: it diverged at its first step"
            else:
                sim_env = position * checkpoints + checkpoint
                path = folder / f"env{sim_env}_episode_{episode:04d}.mp4"
                with located(folder):
                    folder.mkdir(exist_ok=True)
                    write_video(path, [trace])
                link_video(result, sim_env, episode, path)
