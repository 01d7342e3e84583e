"""Show a scored episode beside the same seed under nominal, as a video and a plot."""

import argparse

from rbench_jax.cli import command
from rbench_jax.files.printable import printable
from rbench_jax.playback.flags import add_result_flags, named_policy


def parser() -> argparse.ArgumentParser:
    """The command's flags."""
    flags = command.Parser("replay", __doc__)
    flags.add_argument("--condition", required=True, metavar="NAME")
    flags.add_argument(
        "--episode",
        default="worst",
        metavar="I|worst",
        help="a position in the returns (default: worst)",
    )
    flags.add_argument(
        "--video", action=argparse.BooleanOptionalAction, default=True, help="render (default: on)"
    )
    add_result_flags(flags)
    return flags


def main(arguments: list[str] | None = None) -> int:
    """Run the command. The status is 1 if the episode is not the one that was scored."""
    given = parser().parse_args(arguments)
    from rbench_jax.playback.files import replay
    from rbench_jax.playback.rebuild import GivenPolicy
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    policy = GivenPolicy(named_policy(given.policy))
    status = 0
    for message in replay(
        given.result, given.condition, given.episode, given.out, given.video, policy
    ):
        if message.is_warning:
            command.say(f"warning: {message.text}")
            status = 1
        else:
            print(printable(message.text), flush=True)
    return status


if __name__ == "__main__":
    command.run(main)
