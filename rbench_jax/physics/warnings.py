"""Keep C MuJoCo from printing, and from leaving a log file in the user's folder."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mujoco

#: After the last two, C carries on without some of the contacts.
BLOW_UPS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_{name}"))
    for name in ("BADQPOS", "BADQVEL", "BADQACC", "CONTACTFULL", "CNSTRFULL")
]

# The handler is one for the whole process, and threads leave in any order.
# The last to leave restores the first.
_replaced: list[Callable[[str], None] | None] = []
_lock = threading.Lock()


def _ignore(_message: str) -> None: ...


@contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Its warnings are about Gymnasium's own XML files, or blow-ups that the result reports."""
    with _lock:
        _replaced.append(mujoco.get_mju_user_warning())
        if len(_replaced) == 1:
            mujoco.set_mju_user_warning(_ignore)
    try:
        yield
    finally:
        with _lock:
            handler = _replaced.pop()
            if not _replaced:
                mujoco.set_mju_user_warning(handler)
