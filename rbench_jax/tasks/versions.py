"""The ids of Gymnasium's MuJoCo tasks before v5. Reports need them, so this imports no JAX."""

from rbench_jax.files.names import family

_WITH_V3 = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_WITHOUT_V3 = ("HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum", "Pusher", "Reacher")

#: Each id's version.
EARLIER = {
    **{f"{name}-v{version}": version for name in _WITH_V3 for version in (2, 3, 4)},
    **{f"{name}-v{version}": version for name in _WITHOUT_V3 for version in (2, 4)},
}
#: Those that the installed Gymnasium cannot make.
RETIRED = {"Pusher-v4", *(env_id for env_id, version in EARLIER.items() if version < 4)}


def latest_id(env_id: str) -> str:
    """The v5 of an earlier version. Any other id stays as it is."""
    return f"{family(env_id)}-v5" if env_id in EARLIER else env_id
