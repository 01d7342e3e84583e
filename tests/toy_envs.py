"""Small environments. Workers import this module, so it leaves out JAX."""

import os
import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Line(gymnasium.Env):
    """Pays the action plus its position. At step 70 of the seed `bad`, it does its `fault`."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, steps=100, fault=None, bad=10001, key=None):
        self.steps, self.fault, self.bad, self.key = steps, fault, bad, key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.is_bad = self.np_random.uniform(size=1), 0, seed == self.bad
        if self.is_bad and self.fault == "reset":
            raise KeyError("no start")
        return self.x.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        if self.is_bad and self.t == 70:
            FAULTS.get(self.fault, int)()
        ends = self.t == self.steps
        info = {self.key: True} if self.key and ends and not self.is_bad else {}
        return self.x.copy(), float(action[0]) + self.x[0], False, ends, info | {"cost": 2.0}


FAULTS = {"raise": lambda: 1 / 0, "hang": lambda: time.sleep(100), "die": lambda: os._exit(3)}


class Dice(Line):
    """Seeds the global generators, as many older environments do."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.randn() + random.random(), *rest


class Shared(Line):
    """Keeps its position in the class, as a simulator with one connection for a process does."""

    position = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.position[:], info = super().reset(seed=seed)
        return self.position.copy(), info

    def step(self, action):
        self.x = self.position
        return super().step(action)


class Reach(gymnasium.Env):
    """A dict with a goal and a choice in it. The reward is minus the distance."""

    point = spaces.Box(-9, 9, (2,), np.float64)
    observation_space = spaces.Dict(
        observation=point, achieved_goal=point, desired_goal=point, mode=spaces.Discrete(3)
    )
    action_space = spaces.Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.observe(), {}

    def observe(self):
        return {
            "observation": self.x,
            "achieved_goal": self.x,
            "desired_goal": self.goal,
            "mode": 2,
        }

    def step(self, action):
        self.x = self.x + 0.2 * action
        return self.observe(), -np.linalg.norm(self.goal - self.x), False, False, {}


class Screen(gymnasium.Env):
    """Random images, with every gray level in them. It pays the choice, which is -1, 0 or 1."""

    observation_space = spaces.Box(0, 255, (16, 32, 3), np.uint8)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        image = self.np_random.integers(0, 256, (16, 32, 3), np.uint8)
        image[:, :16] = np.arange(256).reshape(16, 16, 1)
        return image, float(action), False, False, {}


def played(env, act, seed):
    """One episode's return, in a plain loop."""
    observation, _ = env.reset(seed=seed)
    total, is_over = 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total += reward
        is_over = terminated or truncated
    return total
