"""Find result files, ours and RobustRLlib's, and learn which method and task each belongs to."""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, located
from rbench_jax.files.names import family
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.protocol.result import EPISODES_FILE, METRICS_FILE, Result

UNKNOWN_TASK = "unknown task"


@dataclass(frozen=True, eq=False)
class Entry:
    """One trained policy's result on one grid."""

    path: Path
    result: Result
    grid: str
    method: str
    card: dict[str, Any]
    #: The run directory, where there is one. Whoever scored it, and however often, it is one training seed.
    run: Path | None

    @property
    def task(self) -> str:
        return str(self.card.get("env_id", UNKNOWN_TASK))

    @property
    def is_diagnostic(self) -> bool:
        data = self.result.data
        return bool(data.get("diagnostic", data.get("checkpoint_rule") == "file"))


def _without_task(name: str, task: str) -> str:
    """`iql_hopper` and `iql_walker2d` are one method, so that it can be averaged over tasks."""
    if re.fullmatch(r"\w+-v\d", name):
        return name
    own = re.escape(family(task))
    return re.sub(rf"^{own}(-v\d)?[-_ ]|[-_ ]{own}(-v\d)?(?=$|[-_ ])", "", name, flags=re.IGNORECASE) or name


def _entry(path: Path, result: Result) -> Entry:
    data = result.data
    if result.provenance:
        name, card, grid = data["method"], data["task"], result.provenance["grid"]["name"]
        folder = (
            Path(result.provenance["working_directory"], data["run"]).resolve() if result.provenance["config"] else None
        )
    else:
        folder = path.resolve().parent.parent if path.parent.name == "eval" else Path(str(data.get("run") or path))
        config_path = folder / "config.yaml"
        config = read_yaml(config_path) if config_path.is_file() else {}
        config = config if isinstance(config, dict) else {}
        run = Path(str(data.get("run") or config_path.parent))
        name = config.get("name") or (run.parent.name if re.fullmatch(r"seed_?\d+", run.name) else run.name)
        card, grid = config["task"] if isinstance(config.get("task"), dict) else {}, path.stem
    return Entry(path, result, grid, _without_task(str(name), str(card.get("env_id", UNKNOWN_TASK))), card, folder)


def _check_numbers(result: Result) -> None:
    for name, entry in result.conditions.items():
        if "skipped" not in entry and not isinstance(entry.get(result.measure, ""), int | float | None):
            raise InputError(f"has no number under {result.measure!r}. Score the run again", f"condition {name!r}")


def _results_in(folder: Path) -> Iterator[tuple[Path, Result]]:
    """Other JSON files are passed over, but one that lies where results do must be a result."""
    for path in sorted(folder.rglob("*.json")):
        if path.name in (METRICS_FILE, EPISODES_FILE) or "ckpt" in path.relative_to(folder).parts:
            continue
        try:
            yield path, Result.load(path)
        except InputError as error:
            if "not a result file" not in error.problem and (
                path.parent.name == "eval" or (path.parent / ".lock").exists()
            ):
                raise


def _with_lone_policies_apart(entries: list[Entry]) -> list[Entry]:
    """Files that merely share a name, as all of RL Zoo's do, are not seeds of one method. Their paths name them."""
    lone = [entry for entry in entries if not entry.result.provenance.get("named", True)]
    policies = Counter(
        key[:2] for key in {(own.method, own.task, *own.result.provenance["checkpoint_digests"]) for own in lone}
    )
    return [
        replace(entry, method=entry.result.data["run"])
        if entry in lone and policies[entry.method, entry.task] > 1
        else entry
        for entry in entries
    ]


def collect(sources: Sequence[str | Path]) -> list[Entry]:
    entries: dict[Path, Entry] = {}
    for source in map(Path, sources):
        for match in (
            [source] if source.exists() else sorted(map(Path, glob.glob(str(source), recursive=True))) or [source]
        ):
            for path, result in _results_in(match) if match.is_dir() else [(match, Result.load(match))]:
                with located(path):
                    _check_numbers(result)
                entries.setdefault(path.resolve(), _entry(path, result))
    if not entries:
        raise InputError(
            "no result files here. Score the runs first, with python -m rbench_jax.eval", *map(str, sources)
        )
    return _with_lone_policies_apart(list(entries.values()))
