"""RobustRLlib's LunarLander."""

import numpy as np
from gymnasium.envs.box2d import lunar_lander


class LunarLander(lunar_lander.LunarLander):
    """Gymnasium's, with a notion of success: coming to rest on the screen without a crash."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, bool]]:
        observation, reward, terminated, truncated, info = super().step(action)
        is_at_rest = terminated and not self.lander.awake
        has_landed = bool(is_at_rest and not self.game_over and abs(observation[0]) < 1)
        return observation, reward, terminated, truncated, info | {"success": has_landed}
