"""Pictures of a hosted task's trace, as its own environment draws them."""

import numpy as np

from rbench_jax.hosted.shifted_env import ShiftedGymEnv
from rbench_jax.playback.trace import Trace

_USUAL_STEPS_PER_SECOND = 30


class EnvCamera:
    """Takes the trace's actions again, in an environment that renders."""

    def __init__(self, trace: Trace) -> None:
        scenario = trace.scenario
        # Observation shifts show in the actions already, and the attack would need the policy.
        felt = tuple(shift for shift in scenario.shifts if shift.target != "observation")
        self._env = ShiftedGymEnv(
            scenario.under(felt), lambda _: trace.previous_seed, render_mode="rgb_array"
        )
        self._env.reset(seed=trace.seed)
        self._actions = np.asarray(trace.motion("action"))
        self._steps = 0
        rate = self._env.metadata.get("render_fps") or _USUAL_STEPS_PER_SECOND
        self.seconds = trace.seconds / (1 if scenario.task.spec.has_clock else rate)

    def picture(self, step: int) -> np.ndarray:
        """After this step, which is no earlier than the last one asked for."""
        for action in self._actions[self._steps : step + 1]:
            self._env.step(action)
        self._steps = step + 1
        return self._env.render()

    def close(self) -> None:
        """Close the environment."""
        self._env.close()
