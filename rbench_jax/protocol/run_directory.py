"""Run directories, and the rules that say which of their checkpoints are scored."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from rbench_jax.errors import InputError, located
from rbench_jax.files.schema import Text, validate
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.protocol.grid import Grid, load_grid, parse_grid
from rbench_jax.tasks.card import Arguments, TaskCard, load_card, parse_card

CONFIG = "config.yaml"
# What training leaves beside its checkpoints, or has not finished writing.
_NOT_A_CHECKPOINT = re.compile(
    r"^\.|\.(pkl|json|ya?ml|txt|log|csv|md|tmp|partial|data)$|checkpoint-tmp|vec_?norm|replay_buffer"
)


class _Algorithm(BaseModel):
    name: Text | None = None
    checkpoint: Text | None = None
    hparams: Arguments = Field(default_factory=dict)


class RunConfig(BaseModel):
    """The parts of a run's config that bear on scoring. Its other keys are for training."""

    name: Text | None = None
    algorithm: _Algorithm = _Algorithm()
    task: Any = None
    eval: Any = None
    train: Arguments = Field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    folder: Path
    config_path: Path
    config: RunConfig

    @classmethod
    def open(cls, folder: Path, config_path: Path | None = None) -> "Run":
        if not folder.is_dir():
            raise InputError(
                "is a file. Score it with --policy and --task" if folder.exists() else "no such folder. Check the path",
                str(folder),
            )
        config_path = config_path or folder / CONFIG
        with located(config_path):
            return cls(folder, config_path, validate(RunConfig, read_yaml(config_path)))

    @property
    def method(self) -> str:
        folder = self.folder.resolve()
        return self.config.name or (folder.parent.name if re.fullmatch(r"seed_?\d+", folder.name) else folder.name)

    def card(self) -> TaskCard:
        with located(self.config_path), located("task"):
            if self.config.task is None:
                raise InputError("missing. Add a task card there, or pass --task")
            return (
                load_card(self.config.task)
                if isinstance(self.config.task, str)
                else parse_card(self.config.task, self.config_path.parent)
            )

    def grid(self) -> Grid | None:
        with located(self.config_path), located("eval"):
            if isinstance(self.config.eval, str):
                return load_grid(self.config.eval)
            return (
                parse_grid(self.config.eval, f"{self.config_path}, eval", self.config_path.parent)
                if self.config.eval
                else None
            )

    def _saved(self) -> list[Path]:
        return sorted(path for path in (self.folder / "ckpt").iterdir() if not _NOT_A_CHECKPOINT.search(path.name))

    def unnumbered(self) -> list[Path]:
        return [path for path in self._saved() if not re.search(r"^best|\d", path.stem, re.IGNORECASE)]

    def checkpoints(self, rule: str) -> list[Path]:
        """In training order."""
        with located(self.folder / "ckpt"):
            found = self._saved()
            best = [path for path in found if path.name.lower().startswith("best")]
            if rule == "best":
                if len(best) != 1:
                    raise InputError(
                        f"the rule 'best' needs one checkpoint named best*, but finds {len(best)}. "
                        "Use --checkpoint last, or --ckpt"
                    )
                return best
            return _latest([path for path in found if path not in best] or best, int(rule.partition(":")[2] or 1))


def is_run(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / "ckpt").is_dir()


def checked_rule(rule: str) -> str:
    if not re.fullmatch(r"best|last(:[1-9]\d{0,5})?", rule):
        raise InputError(f"unknown checkpoint rule {rule!r}. Choose last, last:K (K of 1 or more) or best")
    return rule


def _latest(found: list[Path], count: int) -> list[Path]:
    if len(found) == count == 1:
        return found
    by_number: dict[int, list[Path]] = {}
    for path in found:
        if numbers := re.findall(r"\d+", re.sub(r"\.[A-Za-z]\w*$", "", path.name)):
            by_number.setdefault(int(numbers[-1]), []).append(path)
    if len(by_number) < count:
        raise InputError(
            f"the rule needs {count} numbered checkpoint(s), but there are {len(by_number)}. Lower K, "
            "or name one with --ckpt"
        )
    chosen = [by_number[number] for number in sorted(by_number)[-count:]]
    for paths in chosen:
        if len(paths) > 1:
            raise InputError(
                f"{paths[0].name} and {paths[1].name} have the same number. Move one away, or name one with --ckpt"
            )
    return [paths[0] for paths in chosen]
