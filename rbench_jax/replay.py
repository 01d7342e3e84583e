"""Show a scored episode beside the same seed under nominal, as a video and a plot."""

import argparse
from pathlib import Path

from rbench_jax.cli import command
from rbench_jax.files.printable import printable


def main(arguments: list[str] | None = None) -> int:
    """Run the command. The status is 1 if the episode is not the one that was scored."""
    flags = command.Parser("replay", __doc__)
    flags.add_argument(
        "result",
        type=Path,
        metavar="RESULT",
        help="a result file, such as run/eval/part1_mujoco.json",
    )
    flags.add_argument("--condition", required=True, metavar="NAME")
    flags.add_argument(
        "--episode",
        default="worst",
        metavar="I|worst",
        help="a position in the returns (default: worst)",
    )
    flags.add_argument(
        "--out", type=Path, metavar="DIR", help="default: <grid>/replays beside the result"
    )
    flags.add_argument(
        "--video", action=argparse.BooleanOptionalAction, default=True, help="render (default: on)"
    )
    flags.add_plugin_flag()
    given = flags.parse_args(arguments)
    from rbench_jax.playback.files import replay
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    status = 0
    for message in replay(given.result, given.condition, given.episode, given.out, given.video):
        if message.is_warning:
            command.say(f"warning: {message.text}")
            status = 1
        else:
            print(printable(message.text), flush=True)
    return status


if __name__ == "__main__":
    command.run(main)
