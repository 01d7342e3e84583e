"""A CSV file for each episode that was asked for, with a row for each step."""

import csv
import weakref
from pathlib import Path

import numpy as np
import orjson

from rbench_jax.evaluation.job import Job
from rbench_jax.files.atomic import trace_staging
from rbench_jax.files.names import csv_text
from rbench_jax.results.frames import trace_name


class StepTraces:
    """Gathers the files until the result is saved or, if it never is, until it is dropped."""

    def __init__(self, job: Job) -> None:
        if job.out:
            job.out.mkdir(parents=True, exist_ok=True)
        self.staging = trace_staging(job.out)
        weakref.finalize(self, self.staging.cleanup)
        self._job = job
        chosen = job.options.step_conditions
        self._conditions = np.array(
            [not chosen or condition.name in chosen for condition in job.plan.grid.conditions]
        )

    def are_wanted(self, numbers: np.ndarray) -> np.ndarray:
        """For each episode, by its number in the result, whether it gets a file."""
        wanted = self._conditions[numbers // self._job.episodes_per_condition]
        if episodes := self._job.options.step_episodes:
            wanted &= np.isin(numbers % len(self._job.seeds), list(episodes))
        return wanted

    def write(self, number: int, names: tuple[str, ...], first_step: int, rows: np.ndarray) -> None:
        """Add steps to an episode's file. From step 0, they replace what it had."""
        path = Path(self.staging.name, trace_name(number, len(self._job.seeds)))
        with path.open("a" if first_step else "w", encoding="utf-8", newline="") as file:
            if not first_step:
                csv.writer(file, lineterminator="\n").writerow(["step", *map(csv_text, names)])
            for step, row in enumerate(np.ascontiguousarray(rows), first_step):
                # A JSON array of numbers is a CSV row, and orjson prints floats very quickly.
                array = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY).decode()
                file.write(f"{step},{array[1:-1].replace('null', '')}\n")
