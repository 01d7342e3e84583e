"""The model's `<flag>` element."""

import mujoco


def disable_bits(*names: str) -> int:
    """The bits of `opt.disableflags` for these flags, named as in MJCF."""
    return sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name.upper()}")) for name in names)


def is_enabled(mj: mujoco.MjModel, *names: str) -> bool:
    """Whether the model leaves all of these flags on."""
    return not mj.opt.disableflags & disable_bits(*names)
