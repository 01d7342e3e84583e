"""Probe one policy: which parameters matter, how much margin it has, and what its worst case is."""

import argparse
from typing import Any

from rbench_jax.cli import command
from rbench_jax.cli.command import say

_RADIUS = {
    "type": float,
    "metavar": "SHARE",
    "help": "of each value, and of each sensor's std (default: 0.05)",
}
_OWN_FLAGS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "sensitivity": (
        "rank the parameters by gradient, and check the leaders on whole episodes",
        {
            "radius": _RADIUS,
            "confirm": {"type": int, "metavar": "N", "help": "leaders to check (default: 30)"},
        },
    ),
    "margin": (
        "per axis and direction, the smallest shift that takes the score under a threshold",
        {
            "threshold": {"type": float, "metavar": "SCORE", "help": "default: half of nominal"},
            "axes": {
                "nargs": "+",
                "metavar": "NAME",
                "help": "gravity, gear, action_noise, ... (default: all eight)",
            },
        },
    ),
    "worst-case": (
        "the most damaging parameters, observation errors or pushes within a bound",
        {
            "over": {
                "choices": ("parameters", "observations", "pushes"),
                "help": "default: parameters",
            },
            "radius": _RADIUS,
            "method": {
                "choices": ("population", "gradient", "random"),
                "help": "for parameters (default: population)",
            },
            "budget": {
                "type": int,
                "metavar": "STEPS",
                "help": "for parameters (default: 3000000)",
            },
            "eps": {"type": float, "help": "the largest error per feature (default: 0.02)"},
            "force": {
                "type": float,
                "metavar": "NEWTONS",
                "help": "the largest push (default: 20)",
            },
            "steps": {
                "type": int,
                "metavar": "N",
                "help": "of a sequence, which then repeats (default: 128)",
            },
        },
    ),
}


def parser() -> argparse.ArgumentParser:
    top = command.Parser("probe", __doc__)
    probes = top.add_subparsers(dest="probe", required=True)
    for name, (about, own) in _OWN_FLAGS.items():
        flags = probes.add_parser(name, help=about, description=about)
        subject = flags.add_mutually_exclusive_group()
        subject.add_argument("--run", metavar="DIR", help="default: the task's bundled run")
        subject.add_argument("--policy", metavar="FILE", help="a checkpoint file; needs --task")
        flags.add_argument("--task", metavar="NAME|CARD")
        flags.add_argument("--checkpoint", metavar="last|best")
        flags.add_argument(
            "--episodes", type=int, metavar="N", help="that confirm each finding (default: 100)"
        )
        flags.add_argument(
            "--seed", type=int, metavar="N", help="of the first of those (default: 10000)"
        )
        flags.add_argument("--horizon", type=int, metavar="N", help="default: the task's")
        flags.add_argument("--out", metavar="DIR", help="default: as for eval")
        flags.add_argument(
            "--overwrite", action="store_true", help="replace whatever finding is there"
        )
        for flag, options in own.items():
            flags.add_argument(f"--{flag}", **options)
        flags.add_plugin_flag()
        command.add_policy_flags(flags)
    return top


def main(arguments: list[str] | None = None) -> int:
    given = {
        key: value
        for key, value in vars(parser().parse_args(arguments)).items()
        if value is not None
    }
    from rbench_jax.cli.tables import table
    from rbench_jax.evaluation.sources import RunFolder
    from rbench_jax.probes.catalogue import run_probe
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    name, source = (
        given.pop("probe"),
        RunFolder(given.pop("run")) if "run" in given else given.pop("policy", None),
    )
    finding, paths = run_probe(name, source, None, given, saves=True, on_start=_announce)
    print(table(finding.rows), "", *map(command.printable, finding.notes), sep="\n")
    print(command.printable(f"wrote {', '.join(map(str, paths))}"))
    return 0


def _announce(header: dict[str, Any]) -> None:
    for warning in header["warnings"]:
        say(f"warning: {warning}")
    say(
        f"probing {header['method']} on {header['task']['env_id']}; this is a diagnostic, not a protocol result"
    )


if __name__ == "__main__":
    command.run(main)
