"""From the paths and functions that a user names to the runs and policies that they mean."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import CONFIG, Run, is_run
from rbench_jax.errors import InputError
from rbench_jax.evaluation.policy_set import PolicySet, bundled_run, lone_policy, run_policies
from rbench_jax.tasks.card import TaskCard, load_card

DEFAULT_TASK = "hopper"


def _runs_inside(folder: Path) -> list[Path]:
    """A seed that never saved a checkpoint must fail by name, not vanish. Other tools' config files are no runs."""
    whole = {ckpt.parent for ckpt in folder.rglob("ckpt")}
    beside = {run.parent for run in whole}
    configured = (config.parent for config in folder.rglob(CONFIG))
    return sorted(
        whole | {run for run in configured if run.parent in beside or run.name.startswith("seed")}
    )


def find_runs(patterns: Sequence[str | Path]) -> list[Path]:
    """Expand globs, and folders that hold runs. What matches nothing stays, to fail under its own name."""
    runs: dict[Path, Path] = {}
    for pattern in (Path(pattern).expanduser() for pattern in patterns):
        matches = (
            [pattern]
            if pattern.exists()
            else sorted(map(Path, glob.glob(str(pattern), recursive=True))) or [pattern]
        )
        # A glob also catches the logs and notes that lie between runs.
        for match in [match for match in matches if match.is_dir()] or matches:
            for run in [match] if is_run(match) else _runs_inside(match) or [match]:
                runs.setdefault(run.resolve(), run)
    return list(runs.values())


def find_policies(source: Any, params: Any, options: Options, card: TaskCard | None) -> PolicySet:
    """`source` is a run directory, a policy file, a function, or None for the run that the options point to."""
    if source is None and (options.config or options.ckpt):
        beside = (
            options.config.parent
            if options.config
            else Path(str(options.ckpt)).absolute().parent.parent
        )
        source = beside if options.config or (beside / CONFIG).is_file() else None
    if isinstance(source, RunFolder | None) or (
        isinstance(source, str | Path) and is_run(Path(source))
    ):
        folder = bundled_run(card or load_card(DEFAULT_TASK)) if source is None else Path(source)
        run = Run.open(folder, options.config).checked()
        return run_policies(run, card, options.checkpoint, options.ckpt, options.hints)
    if options.checkpoint or options.ckpt or options.config:
        raise InputError(
            "--checkpoint, --ckpt and --config choose within a run. They do not go with a lone policy"
        )
    if card is None:
        missing = isinstance(source, str | Path) and not Path(source).expanduser().exists()
        raise InputError(
            "no such file or folder. Check the path"
            if missing
            else "a lone policy needs its task. Pass --task",
            str(source),
        )
    return lone_policy(source, params, card, options.hints)


class RunFolder(str):
    """A path that the user gave as a run, whatever turns out to be there."""
