"""The base of the tasks that take their models from Gymnasium-Robotics, which is an extra."""

import contextlib
import inspect
import io

import gymnasium

from rbench_jax.errors import InputError
from rbench_jax.tasks.task import Task


def import_robotics(env_id: str) -> None:
    """Register its environments, or say how to install them."""
    try:
        # It prints a notice about rewards that have changed between its releases.
        with contextlib.redirect_stderr(io.StringIO()):
            import gymnasium_robotics  # noqa: F401
    except ImportError:
        raise InputError(f"{env_id} needs the extra: pip install 'rbench-jax[robotics]'") from None


class RoboticsTask(Task):
    """Its arguments default to those that the id is registered with."""

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        import_robotics(env_id)
        registered = gymnasium.spec(env_id).kwargs
        return inspect.Signature(
            [
                given.replace(default=registered.get(name, given.default))
                for name, given in super().constructor(env_id).parameters.items()
                if name != "maze_map"
            ]
        )
