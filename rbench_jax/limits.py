"""The limits on the size of an evaluation. `--help` reads them, so nothing is imported here."""

MAX_HORIZON = 1_000_000  # control steps
MAX_EPISODES = 10_000_000  # in one result
#: A result of more episodes than this has them in Parquet alone, unless JSON is asked for.
MAX_JSON_EPISODES = 10_000
#: `--until-se` gives a condition no more episodes than this.
MAX_UNTIL_SE_EPISODES = 10_000
MAX_FRAME_SKIP = 1000
#: The most episodes of a condition that `explain` plays again, unless it is asked for more.
EXPLAINED_EPISODES = 100
