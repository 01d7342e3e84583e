"""What random actions, and none, earn on each built-in task: python benchmarks/random_returns.py.

This prints the table in rbench_jax/evaluation/near_random.py.
It runs in Gymnasium, with default arguments.
"""

import gymnasium
import numpy as np

EPISODES = 100
FIRST_SEED = 10000
NAMES = (
    "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum "
    "Pusher Reacher Swimmer Walker2d"
)


def episode_return(env, seed, strength):
    """Actions are uniform over the action box, times `strength`."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    total = 0.0
    while True:
        _, reward, terminated, truncated, _ = env.step(strength * env.action_space.sample())
        total += reward
        if terminated or truncated:
            return total


if __name__ == "__main__":
    for name in NAMES.split():
        env = gymnasium.make(f"{name}-v5")
        random = [episode_return(env, FIRST_SEED + episode, 1) for episode in range(EPISODES)]
        idle = [episode_return(env, FIRST_SEED + episode, 0) for episode in range(EPISODES // 5)]
        numbers = f"{np.mean(random):.1f}, {np.std(random):.1f}, {np.mean(idle):.1f}"
        print(f'"{name}-v5": Baseline({env.spec.max_episode_steps}, {numbers}),', flush=True)
