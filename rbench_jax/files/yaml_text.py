"""YAML as people write it: `1e-3` is a number, a name stays as typed, and no key is repeated."""

import codecs
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from rbench_jax.errors import InputError, located

MAX_BYTES = 16 << 20
MAX_DEPTH = 50
MAX_NODES = 2_000_000  # after aliases are expanded

_TAG = "tag:yaml.org,2002:"
# `1.10`, `007` and `no` are all good names.
_TEXT_KEYS = {"name", "axis", "channel", "body"}


class _Loader(yaml.CSafeLoader):
    # YAML 1.1 would read `010` as 8, `1:30` as 90 and `1e6` as text.
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [
            (tag, pattern)
            for tag, pattern in resolvers
            if tag.removeprefix(_TAG) in ("bool", "null", "merge")
        ]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> object:
        _refuse_repeated_keys(node, [], set())
        return super().construct_document(node)

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        self.flatten_mapping(node)
        return {key.value: self._value(key.value, value) for key, value in node.value}

    def _value(self, key: str, node: yaml.Node) -> object:
        if key in _TEXT_KEYS and isinstance(node, yaml.ScalarNode) and node.tag != f"{_TAG}null":
            return node.value
        return self.construct_object(node)

    def construct_untagged(self, _suffix: str, node: yaml.Node) -> object:
        """Keep the data under other tools' Python tags, and run nothing that they name."""
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_DIGITS = r"\d+(?:_\d+)*"
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    f"{_TAG}float",
    re.compile(rf"[-+]?(?:(?:{_DIGITS}\.?\d*|\.\d+)(?:e[-+]?\d+)?|\.inf)$|\.nan$", re.IGNORECASE),
    list("-+0123456789."),
)
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))
_Loader.add_multi_constructor(f"{_TAG}python/", _Loader.construct_untagged)


def _refuse_repeated_keys(node: yaml.Node, owner: list[str], visited: set[yaml.Node]) -> None:
    """`owner` names the condition that the node lies in: the nearest named item of a list."""
    if isinstance(node, yaml.ScalarNode) or node in visited:
        return
    visited.add(node)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            pairs = item.value if isinstance(item, yaml.MappingNode) else []
            named = [f"condition {value.value!r}" for key, value in pairs if key.value == "name"]
            _refuse_repeated_keys(item, named[:1] or owner, visited)
        return
    lines: dict[str, int] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError("a key must be plain text", f"line {line}", *owner)
        if key.value in lines and key.value != "<<":
            raise InputError(
                f"duplicate key {key.value!r}, first given on line {lines[key.value]}. Keep one",
                f"line {line}",
                *owner,
            )
        lines[key.value] = line
        _refuse_repeated_keys(value, owner, visited)


def _refuse_past_limits(content: bytes) -> None:
    """Walk the parser's events, which costs nothing however far the aliases would expand."""
    total = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.AliasEvent):
            endless = any(anchor == event.anchor for anchor, _ in unclosed)
            total += MAX_NODES if endless else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before
        total += 1
        if total > MAX_NODES or len(unclosed) > MAX_DEPTH:
            raise InputError(
                f"past the limit of {MAX_NODES:,} values with aliases expanded, "
                f"or {MAX_DEPTH} levels of nesting"
            )


def read_yaml(path: Path) -> Any:
    """The content of a YAML file, whose keys are all text."""
    with located(path), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES >> 20} MB")
        if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            # Pasted text has no-break spaces, which YAML would take as part of a key.
            content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        try:
            _refuse_past_limits(content)
            return yaml.load(content, _Loader)
        except yaml.MarkedYAMLError as error:
            place = [f"line {error.problem_mark.line + 1}"] if error.problem_mark else []
            raise InputError(
                f"not valid YAML: {error.problem}. "
                "Check indentation (spaces, not tabs) and brackets",
                *place,
            ) from None
        except InputError:
            raise
        except ValueError as error:  # an explicit tag that its text does not fit
            raise InputError(f"not valid YAML: {error}") from None
        except yaml.YAMLError:
            raise InputError("not YAML text. Save it as UTF-8") from None
