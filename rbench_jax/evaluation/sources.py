"""From the paths and functions that a user names to the runs and policies that they mean."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rbench_jax.config.checkpoint_names import may_be_a_policy
from rbench_jax.config.library_folders import is_part_of_a_run
from rbench_jax.config.options import ALL_CHECKPOINTS, Options
from rbench_jax.config.recorded_task import recorded_env_id
from rbench_jax.config.run_directory import CONFIG, Run, as_library_folder, has_own_layout, is_run
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.policy_set import PolicySet, bundled_run, lone_policy, run_policies
from rbench_jax.policies.baselines import is_baseline
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.host import HostPolicy
from rbench_jax.policies.load import load_policy
from rbench_jax.tasks.card import TaskCard, load_card

DEFAULT_TASK = "hopper"

#: A run directory, a policy file, a baseline, a function, or None for the options' own run.
PolicySource = str | Path | Callable[..., object] | HostPolicy | None


class RunFolder(str):
    """A path that the user gave as a run, whatever turns out to be there."""


def _library_folders_in(top: Path) -> Iterator[Path]:
    for folder, subfolders, _ in top.walk():
        if has_own_layout(folder):
            subfolders.clear()
        elif (folder == top or not is_part_of_a_run(folder)) and as_library_folder(folder):
            yield folder
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]


def _runs_inside(folder: Path) -> list[Path]:
    """A seed without checkpoints is included, to fail by name. Other tools' configs are no runs."""
    whole = {ckpt.parent for ckpt in folder.rglob("ckpt")}
    beside = {run.parent for run in whole}
    configured = (config.parent for config in folder.rglob(CONFIG))
    seeds = {run for run in configured if run.parent in beside or run.name.startswith("seed")}
    return sorted(whole | seeds | set(_library_folders_in(folder)))


def _matches(pattern: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    if pattern.exists():
        return [pattern]
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))
    # A glob also catches the logs and notes that lie between runs and policies.
    return list(filter(is_wanted, matches)) or matches or [pattern]


def find_runs(patterns: Sequence[str | Path]) -> list[Path]:
    """Expand globs, and folders that hold runs. What matches nothing stays, to fail by name."""
    runs: dict[Path, Path] = {}
    for pattern in patterns:
        for match in _matches(Path(pattern).expanduser(), Path.is_dir):
            inside = [] if has_own_layout(match) else _runs_inside(match)
            for run in inside or [match]:
                runs.setdefault(run.resolve(), run)
    return list(runs.values())


def find_policy_files(patterns: Sequence[str]) -> list[str]:
    """Expand globs. A baseline stays as it is, and so does what matches nothing."""
    policies: dict[Path | str, str] = {}
    for pattern in patterns:
        if is_baseline(pattern):
            policies[pattern] = pattern
            continue
        for match in _matches(Path(pattern).expanduser(), may_be_a_policy):
            # As a path, `./zero` would lose what tells it from the baseline.
            policies.setdefault(match.resolve(), pattern if match == Path(pattern) else str(match))
    return list(policies.values())


def _recorded_card(source: object, hints: Hints) -> TaskCard:
    """The task that a lone policy's file records, or else the files and folders around it."""
    if not isinstance(source, str | Path) or is_baseline(source):
        raise InputError("a lone policy needs its task. Pass --task", str(source))
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError("no such file or folder. Check the path", str(source))
    env_id = recorded_env_id(path)
    with suppress(InputError):  # it may load once the task is known, and is refused then if not
        env_id = load_policy(path, hints).env_id or env_id
    with located(source):
        if env_id is None:
            raise InputError("a lone policy needs its task, and this one records none. Pass --task")
        return load_card(env_id)


def _implied_run(options: Options, card: TaskCard | None) -> Path:
    """The run around the config or the checkpoint, or else the task's bundled one."""
    if options.config:
        return options.config.parent
    if options.ckpt:
        around = options.ckpt.absolute().parent.parent
        if (around / CONFIG).is_file():
            return around
    return bundled_run(card or load_card(DEFAULT_TASK))


def find_policies(
    source: object, params: object, options: Options, card: TaskCard | None
) -> PolicySet:
    """Load what a `PolicySource` stands for. `card` is the task that the user gave, if any."""
    if options.memory is not None and (source is None or isinstance(source, str | Path)):
        raise InputError("`memory` is for a JAX function. A checkpoint brings its own")
    if options.checkpoint == ALL_CHECKPOINTS:
        raise InputError(
            "the rule 'all' gives a result for each checkpoint, so it is for the eval command and "
            "evaluate_runs. Choose last, last:K or best here"
        )
    if source is None:
        source = RunFolder(_implied_run(options, card))
    if isinstance(source, str | Path) and (isinstance(source, RunFolder) or is_run(Path(source))):
        run = Run.open(Path(source), options.config).checked()
        return run_policies(run, options.hints, card, options.checkpoint, options.ckpt)
    if options.checkpoint or options.ckpt or options.config:
        raise InputError(
            "--checkpoint, --ckpt and --config choose within a run. "
            "They do not go with a lone policy"
        )
    card = card or _recorded_card(source, options.hints)
    return lone_policy(source, params, card, options.hints, options.memory)
