"""The probes by name, and running one from start to saved files."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import chex

from rbench_jax.config.options import Options
from rbench_jax.config.probe_options import PROBE_OPTIONS, WorstCaseOptions
from rbench_jax.errors import InputError, unknown
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.files.schema import Schema, validate
from rbench_jax.probes import margin, sensitivity, worst_case
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.finding import Finding, ProbeHeader, check_destination, probe_header
from rbench_jax.tasks.card import load_card

#: Each takes its own model of `PROBE_OPTIONS`.
PROBES: dict[str, Callable[[ProbeContext, Any], Finding]] = {
    "sensitivity": sensitivity.sensitivity,
    "margin": margin.margin,
    "worst-case": worst_case.worst_case,
}


def run_probe(
    name: str,
    source: object,
    params: chex.ArrayTree | None,
    given: Mapping[str, object],
    saves: bool,
    on_start: Callable[[ProbeHeader], None],
) -> tuple[Finding, list[Path]]:
    """Run a probe, and give its finding and the files written.

    `given` mixes the probe's own settings with the evaluator's options.
    """
    if name not in PROBES:
        raise InputError(unknown("probe", name, PROBES))
    schema = PROBE_OPTIONS[name]
    shared = {key: value for key, value in given.items() if key in Options.model_fields}
    options = validate(Options, shared)
    settings = validate(schema, {key: value for key, value in given.items() if key not in shared})
    card = None if options.task is None else load_card(options.task)
    policy_set = find_policies(source, params, options, card)
    context = ProbeContext(policy_set, options)
    header = probe_header(context, name, settings.model_dump())

    out = options.out or (policy_set.default_out if saves else None)
    stem = out / _file_stem(name, settings) if out else None
    if stem:
        check_destination(stem, header, options.overwrite)
    on_start(header)
    finding = PROBES[name](context, settings)
    finding = replace(finding, data={**header, **finding.data})
    return finding, finding.write(stem) if stem else []


def _file_stem(name: str, settings: Schema) -> str:
    stem = f"probe_{name.replace('-', '_')}"
    return f"{stem}_{settings.over}" if isinstance(settings, WorstCaseOptions) else stem
