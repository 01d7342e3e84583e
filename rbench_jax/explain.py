"""Say why a policy does badly under one condition: how it falls, when, and what changes first."""

import argparse

from rbench_jax.cli import command
from rbench_jax.errors import located
from rbench_jax.files.printable import printable
from rbench_jax.limits import EXPLAINED_EPISODES
from rbench_jax.playback.flags import add_result_flags, named_policy


def parser() -> argparse.ArgumentParser:
    """The command's flags."""
    flags = command.Parser("explain", __doc__)
    flags.add_argument("--condition", metavar="NAME", help="default: the one that scored lowest")
    flags.add_argument(
        "--episodes",
        type=int,
        default=EXPLAINED_EPISODES,
        metavar="N",
        help=f"the most episodes to play again (default: {EXPLAINED_EPISODES})",
    )
    add_result_flags(flags)
    return flags


def main(arguments: list[str] | None = None) -> int:
    """Run the command. The status is 1 if the episodes are not those that were scored."""
    given = parser().parse_args(arguments)
    from rbench_jax.explanation.explanation import Explanation
    from rbench_jax.playback.files import replays_folder
    from rbench_jax.playback.rebuild import GivenPolicy
    from rbench_jax.results.result import Result
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    result = Result.load(given.result)
    policy = GivenPolicy(named_policy(given.policy))
    with located(given.result):
        explanation = Explanation.of(result, given.condition, given.episodes, policy)
    print(explanation, end="\n\n", flush=True)
    paths = explanation.save(given.out or replays_folder(given.result))
    print(printable(f"wrote {', '.join(map(str, paths))}"))
    if explanation.warning:
        command.say(f"warning: {explanation.warning}")
    return 1 if explanation.warning else 0


if __name__ == "__main__":
    command.run(main)
