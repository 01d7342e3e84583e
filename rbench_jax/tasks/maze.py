"""Gymnasium-Robotics' PointMaze: roll a ball to a goal."""

import gymnasium
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.robotics import RoboticsTask
from rbench_jax.tasks.task import Arguments, StepResult

_REACHED = 0.45  # the distance from the goal that counts
_TOP_SPEED = 5.0
#: An episode's goals are all drawn at its reset. Past this many, they come round again.
GOALS = 64


class PointMaze(RoboticsTask):
    """A ball rolls to a goal, which may then move on."""

    end_effector = "particle"
    goal_site = "target"
    seen_from_above = True
    entries = {"observation": 4, "achieved_goal": 2, "desired_goal": 2}  # noqa: RUF012

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        super().__init__(env_id, env, keys)
        maze = self.env
        moves_on = (
            maze.continuing_task and maze.reset_target and len(maze.maze.unique_goal_locations) > 1
        )
        flags = {
            "dense": maze.reward_type == "dense",
            "continuing": maze.continuing_task,
            "moves_on": moves_on,
        }
        self.arguments = {name: np.asarray(flag, float) for name, flag in flags.items()}

    @property
    def simulation(self) -> gymnasium.Env:
        return self.env.point_env

    def first_readings(self) -> dict[str, np.ndarray]:
        # The numbers that Gymnasium's methods would take, which cost more than the episode does.
        env = self.env
        places = np.array(env.maze.unique_goal_locations)
        cells = np.empty(GOALS - 1, int)
        noise = np.empty((GOALS - 1, 2))
        generator = env.np_random
        for number, row in enumerate(noise):
            cells[number] = generator.integers(len(places))
            generator.random(out=row)
        later = (
            places[cells] + (2 * noise - 1) * env.position_noise_range * env.maze.maze_size_scaling
        )
        return {
            "goals": np.vstack([env.goal, later]),
            "goal_number": np.zeros(()),
            "goal": env.goal,
        }

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return jnp.concatenate([state.qpos, state.qvel, state.qpos, state.readings["goal"]])

    def towards_goal(self, state: Physics) -> Array:
        return state.readings["goal"] - state.qpos

    def before_step(self, state: Physics) -> Physics:
        # A goal that was reached is still shown for that step. The next takes over only here.
        goal = state.readings["goals"][state.readings["goal_number"].astype(jnp.int32)]
        return state._replace(
            qvel=jnp.clip(state.qvel, -_TOP_SPEED, _TOP_SPEED),
            readings=state.readings | {"goal": goal},
        )

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        distance = jnp.linalg.norm(self.towards_goal(after))
        reached = distance <= _REACHED
        reward = jnp.where(arguments["dense"] > 0, jnp.exp(-distance), reached)
        ends = reached & (arguments["continuing"] == 0)
        return StepResult(
            {"reward_goal": reward},
            terminated=ends,
            goals={"reached": reached},
            statistics={"object_to_goal_dist": distance},
        )

    def after_step(self, arguments: Arguments, state: Physics) -> Physics:
        """Move on to the first goal, from the present one, that the ball is not already at."""
        present = state.readings["goal_number"]
        ahead = (jnp.arange(GOALS) - present) % GOALS
        away = jnp.linalg.norm(state.readings["goals"] - state.qpos[None], axis=1) > _REACHED
        number = jnp.where(
            arguments["moves_on"] > 0,
            (present + jnp.where(away, ahead, GOALS).min()) % GOALS,
            present,
        )
        return state._replace(readings=state.readings | {"goal_number": number})
