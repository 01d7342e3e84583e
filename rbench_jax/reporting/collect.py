"""Find result files, ours and RobustRLlib's, and learn which method and task each belongs to."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rbench_jax.errors import InputError, located
from rbench_jax.files.atomic import LOCK_FILE
from rbench_jax.files.names import family
from rbench_jax.files.training_seed import SEED_FOLDER, seed_in_config, seed_in_path
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.results.model import Provenance, Record, UpstreamRecord
from rbench_jax.results.result import EPISODES_FILE, METRICS_FILE, Result

UNKNOWN_TASK = "unknown task"
_CONFIG = "config.yaml"
#: What runs' names call a task, where that is not its id.
_SHORT_NAMES = {
    "AdroitHandDoor": "door(_expert)?",
    "CarRacing": "carracing_discrete",
    "DoorCausalHHL": "doorcausal",
    "FetchReachDense": "fetchreach",
    "LunarLanderContinuous": "lunarlander(_medium)?",
}


@dataclass(frozen=True, eq=False)
class Entry:
    """One trained policy's result on one grid."""

    path: Path
    result: Result
    grid: str
    method: str
    #: The task's card, or what the run's config says of the task.
    card: Mapping[str, object]
    #: The run directory, if any. Whoever scored it, and however often, it is one training seed.
    run: Path | None
    train_seed: str | None
    algorithm: str | None

    @property
    def task(self) -> str:
        """The Gymnasium id."""
        return str(self.card.get("env_id", UNKNOWN_TASK))

    @property
    def content(self) -> Record | UpstreamRecord:
        """The file's content."""
        return self.result.content

    @property
    def record(self) -> Record | None:
        """The same, but None if another tool wrote the file."""
        return self.content if isinstance(self.content, Record) else None

    @property
    def provenance(self) -> Provenance | None:
        """None if another tool wrote the file."""
        return self.record.provenance if self.record else None

    @property
    def is_diagnostic(self) -> bool:
        """Whether the result is outside the protocol, and so stays out of tables."""
        # RobustRLlib has no such key, and names its rule "file" for a checkpoint picked by hand.
        return bool(getattr(self.content, "diagnostic", self.content.checkpoint_rule == "file"))


def _without_task(name: str, task: str) -> str:
    """`iql_hopper` and `iql_walker2d` are one method, so that it can be averaged over tasks."""
    if re.fullmatch(r"\w+-v\d", name):
        return name
    full_name = re.escape(family(task))
    task_name = rf"({_SHORT_NAMES.get(family(task), full_name)}|{full_name})(-v\d)?"
    as_a_word = rf"^{task_name}[-_ ]|[-_ ]{task_name}(?=$|[-_ ])"
    return re.sub(as_a_word, "", name, flags=re.IGNORECASE) or name


def section(config: object, key: str) -> Mapping[str, object]:
    """The mapping under a key of a config. It is empty if the config has none there."""
    found = config.get(key) if isinstance(config, dict) else None
    return found if isinstance(found, dict) else {}


def _train_seed(recorded: object, run: Path | None) -> str | None:
    """The config's or, failing that, the one in the name of the run's folder."""
    seed = seed_in_path(run) if recorded is None and run else recorded
    return None if seed is None else str(seed)


def _run_around(path: Path) -> Path | None:
    """A result in a run's eval folder belongs to that run, wherever it has been moved."""
    folder = path.resolve().parent
    return folder.parent if folder.name == "eval" and (folder.parent / _CONFIG).is_file() else None


def _recorded_run(result: Result) -> Path | None:
    """For a result that was saved elsewhere: the run that it, or its checkpoint's path, names."""
    folders = [
        Path(result.source),
        *(Path(checkpoint).parent.parent for checkpoint in result.checkpoints),
    ]
    return next(
        (folder.resolve() for folder in folders if folder.name and (folder / _CONFIG).is_file()),
        None,
    )


def our_entry(path: Path, result: Result) -> Entry:
    """The entry of a result that rbench-jax wrote."""
    record = result.record
    provenance = record.provenance
    run = None
    if provenance.config:
        run = _run_around(path) or Path(provenance.working_directory, result.source).resolve()
    return Entry(
        path=path,
        result=result,
        grid=provenance.grid.name,
        method=record.method,
        card=record.task.as_written(),
        run=run,
        train_seed=_train_seed(record.train_seed, run),
        algorithm=provenance.algorithm,
    )


def _upstream_entry(path: Path, result: Result) -> Entry:
    """RobustRLlib's `run` is the same for all seeds, so the rest comes from the run's folder."""
    run = _run_around(path) or _recorded_run(result)
    config = read_yaml(run / _CONFIG) if run else None
    if run is None and path.parent.name == "eval":
        run = path.resolve().parent.parent
    name = config.get("name") if isinstance(config, dict) else None
    if not name:
        label = Path(result.content.run or run or path.resolve().parent)
        name = label.parent.name if SEED_FOLDER.fullmatch(label.name) else label.name
    algorithm = section(config, "algorithm").get("name")
    return Entry(
        path=path,
        result=result,
        grid=path.stem,
        method=str(name),
        card=section(config, "task"),
        run=run,
        train_seed=_train_seed(section(config, "train").get("seed") or seed_in_config(config), run),
        algorithm=None if algorithm is None else str(algorithm),
    )


def entry_of(path: Path, result: Result) -> Entry:
    """A result, with its method, task and training seed."""
    read = our_entry if isinstance(result.content, Record) else _upstream_entry
    return read(path, result)


def _check_numbers(result: Result) -> None:
    for name, entry in result.entries.items():
        if not entry.is_skipped and not entry.has(result.measure):
            raise InputError(
                f"has no number under {result.measure!r}. Score the run again",
                f"condition {name!r}",
            )


def _results_in(folder: Path) -> Iterator[tuple[Path, Result]]:
    """Other JSON files are passed over, but one that lies where results do must be a result."""
    for path in sorted(folder.rglob("*.json")):
        if path.name in (METRICS_FILE, EPISODES_FILE) or "ckpt" in path.relative_to(folder).parts:
            continue
        try:
            yield path, Result.load(path)
        except InputError as error:
            among_results = path.parent.name == "eval" or (path.parent / LOCK_FILE).exists()
            if among_results and "not a result file" not in error.problem:
                raise


def _results_at(source: Path) -> Iterator[tuple[Path, Result]]:
    """`source` is a file, a folder or a glob."""
    matches = [] if source.exists() else sorted(map(Path, glob.glob(str(source), recursive=True)))
    for match in matches or [source]:
        if match.is_dir():
            yield from _results_in(match)
        else:
            yield match, Result.load(match)


def _names_shared(entries: list[Entry], owner_of: Callable[[Entry], object]) -> set[Entry]:
    """The entries whose name, without the task's, has several owners on their task."""
    names = {entry: (_without_task(entry.method, entry.task), entry.task) for entry in entries}
    owners = defaultdict(set)
    for entry, name in names.items():
        owners[name].add(owner_of(entry))
    return {entry for entry, name in names.items() if len(owners[name]) > 1}


def _named_across_tasks(entries: list[Entry]) -> list[Entry]:
    """Take the task out of each name, unless that merges two: `ppo_hopper` and `hopper_ppo`."""
    merging = _names_shared(entries, lambda entry: entry.method)
    return [
        entry
        if entry in merging
        else replace(entry, method=_without_task(entry.method, entry.task))
        for entry in entries
    ]


def _with_lone_policies_apart(entries: list[Entry]) -> list[Entry]:
    """Files that merely share a name, as all of RL Zoo's do, are not seeds of one method.

    Their paths name them. Functions can share even that, and are then named by their digests too.
    """

    def lone_policy(entry: Entry) -> str | None:
        if entry.provenance is None or entry.provenance.named:
            return None
        return entry.provenance.checkpoint_digests[0]

    renamings: list[Callable[[Entry], str]] = [
        lambda entry: entry.result.source,
        lambda entry: f"{entry.method} ({lone_policy(entry):.8})",
    ]
    for renamed in renamings:
        sharing = _names_shared(entries, lone_policy)
        entries = [
            replace(entry, method=renamed(entry))
            if entry in sharing and lone_policy(entry)
            else entry
            for entry in entries
        ]
    return entries


def collect(sources: Sequence[str | Path]) -> list[Entry]:
    """Read every result among these files, folders and globs, once each."""
    entries: dict[Path, Entry] = {}
    for source in sources:
        for path, result in _results_at(Path(source)):
            with located(path):
                _check_numbers(result)
            entries.setdefault(path.resolve(), entry_of(path, result))
    if not entries:
        raise InputError(
            "no result files here. Score the runs first, with `rbench eval`",
            *map(str, sources),
        )
    return _named_across_tasks(_with_lone_policies_apart(list(entries.values())))
