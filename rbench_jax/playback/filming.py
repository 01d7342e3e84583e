"""The videos of an evaluation: some of its episodes, played again once the result is saved."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from rbench_jax.errors import located
from rbench_jax.evaluation.job import Job
from rbench_jax.playback.trace import Tracer
from rbench_jax.playback.video import write_video
from rbench_jax.results.result import Result
from rbench_jax.results.store import VIDEOS, link_video
from rbench_jax.rollout.runner import Runner


def _of_checkpoint(job: Job, checkpoint: int) -> Job:
    """Without step traces, and on this machine alone even in a cluster."""
    policy_set = replace(
        job.policy_set,
        checkpoints=[job.policy_set.checkpoints[checkpoint]],
        policies=[job.policy_set.policies[checkpoint]],
        earlier_checkpoints=checkpoint,
    )
    options = job.options.model_copy(update={"save_step_metrics": False})
    runner = Runner(job.runner.engine, job.runner.dtype, job.runner.scheduler)
    return replace(job, policy_set=policy_set, options=options, runner=runner)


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
        tracer = Tracer(_of_checkpoint(job, checkpoint))
        for position, episode in itertools.product(positions, episodes):
            trace = tracer.trace(names[position], episode)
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
