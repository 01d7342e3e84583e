"""Probe one policy: which parameters matter, how much margin it has, and what its worst case is."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rbench_jax.cli import command
from rbench_jax.cli.command import say
from rbench_jax.files.printable import printable

if TYPE_CHECKING:
    from rbench_jax.probes.finding import ProbeHeader


def parser() -> argparse.ArgumentParser:
    """A subcommand for each probe."""
    from rbench_jax.cli.flags import add_flags
    from rbench_jax.config.options import Options
    from rbench_jax.config.probe_options import PROBE_OPTIONS, SHARED_OPTIONS

    top = command.Parser("probe", __doc__)
    probes = top.add_subparsers(dest="probe", required=True)
    for name, options in PROBE_OPTIONS.items():
        flags = probes.add_parser(name, help=options.__doc__, description=options.__doc__)
        source = flags.add_mutually_exclusive_group()
        source.add_argument("--run", metavar="DIR", help="default: the task's bundled run")
        source.add_argument("--policy", metavar="FILE", help="a checkpoint file")
        add_flags(flags, Options, SHARED_OPTIONS)
        add_flags(flags, options)
        flags.add_plugin_flag()
    return top


def _announce(header: ProbeHeader) -> None:
    for warning in header["warnings"]:
        say(f"warning: {warning}")
    say(
        f"probing {header['method']} on {header['task']['env_id']}; "
        "this is a diagnostic, not a protocol result"
    )


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = vars(parser().parse_args(arguments))
    from rbench_jax.evaluation.sources import RunFolder
    from rbench_jax.probes.catalogue import run_probe
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    name = given.pop("probe")
    run = given.pop("run")
    policy = given.pop("policy")
    source = policy if run is None else RunFolder(run)
    finding, paths = run_probe(name, source, None, given, saves=True, on_start=_announce)
    print(finding)
    print(printable(f"wrote {', '.join(map(str, paths))}"))
    return 0


if __name__ == "__main__":
    command.run(main)
