"""The probes by name, and running one from start to saved files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, unknown
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.files.schema import Schema, validate
from rbench_jax.probes import margin, sensitivity, worst_case
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.finding import Finding, check_destination, probe_header
from rbench_jax.tasks.card import load_card

PROBES: dict[str, tuple[type[Schema], Callable[[ProbeContext, Any], Finding]]] = {
    "sensitivity": (sensitivity.Settings, sensitivity.sensitivity),
    "margin": (margin.Settings, margin.margin),
    "worst-case": (worst_case.Settings, worst_case.worst_case),
}


def run_probe(
    name: str,
    source: Any,
    params: Any,
    given: dict[str, Any],
    saves: bool,
    on_start: Callable[[dict[str, Any]], None],
) -> tuple[Finding, list[Path]]:
    """`given` mixes the probe's own settings with the evaluator's options."""
    if name not in PROBES:
        raise InputError(unknown("probe", name, PROBES))
    schema, probe = PROBES[name]
    options = validate(
        Options, {key: value for key, value in given.items() if key in Options.model_fields}
    )
    settings = validate(
        schema, {key: value for key, value in given.items() if key not in Options.model_fields}
    )
    subject = find_policies(
        source, params, options, None if options.task is None else load_card(options.task)
    )
    context = ProbeContext(subject, options)
    head, over = probe_header(context, name, settings.model_dump()), getattr(settings, "over", None)
    out = options.out or (subject.default_out if saves else None)
    stem = out and out / "_".join(filter(None, ["probe", name.replace("-", "_"), over]))
    if stem:
        check_destination(stem, head, options.overwrite)
    on_start(head)
    finding = probe(context, settings)
    finding = replace(finding, data=head | finding.data)
    return finding, finding.write(stem) if stem else []
