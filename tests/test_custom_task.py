"""What a task of one's own can do beyond an observation and a reward."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbench_jax
from rbench_jax import InputError
from rbench_jax.tasks.registry import make_task

CART = """<mujoco><option timestep="0.01"/><worldbody><body>
  <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
  <geom size=".05" mass="1"/><site name="nose" pos=".1 0 0" euler="0 0 90"/>
</body></worldbody><actuator><motor joint="x"/><motor joint="y"/></actuator>
<keyframe><key name="parked" qpos="2 3"/></keyframe></mujoco>"""


class Cart(rbench_jax.CustomTask):
    xml_file = "cart.xml"
    steps_per_action = 1
    max_episode_steps = 50
    keyframe = "parked"
    sites = ("nose",)

    class Settings(rbench_jax.CustomTask.Settings):
        thrust: float = 1.0

    def action_box(self):
        return [-1], [1]

    def control(self, state, action):
        return self.settings.thrust * jnp.array([action[0], 0])

    def start_state(self, qpos, qvel, random):
        return qpos, qvel

    def start_memory(self, random):
        return {"goal": random.uniform(5, 6), "seconds": 0}

    def remember(self, before, after, action, dt):
        return {"seconds": self.recall(before, "seconds") + dt}

    def observation(self, state):
        return {
            "place": self.site_position(state, "nose"),
            "velocity": self.site_velocity(state, "nose")[0],
            "last": self.previous_action(state),
            "goal": self.recall(state, "goal"),
            "clock": self.recall(state, "seconds"),
        }

    def reward(self, state, action):
        return {"speed": state.qvel[0], "jerk": -jnp.abs(action - self.previous_action(state))[0]}


def registered(xml=CART, **members):
    Path("cart.xml").write_text(xml)
    rbench_jax.register_task("Cart-v0")(type("Cart", (Cart,), members))
    return "Cart-v0"


def test_every_part_of_the_interface_reaches_the_episode():
    env = rbench_jax.make({"env_id": registered(), "env_kwargs": {"thrust": 100}}, engine="mujoco")
    state = jax.jit(env.reset)(jax.random.split(jax.random.key(0), 2))
    goal, other_goal = state.observation[:, 7]
    assert 5 < goal < 6 and goal != other_goal
    np.testing.assert_allclose(state.observation[0], [2.1, 3, 0, 0, 0, 0, 0, goal, 0], atol=1e-6)
    step = jax.jit(env.step)
    for action in (1.0, 0.25):
        state = step(state, jnp.full((2, 1), action))
    # Sites are one physics step behind, as `mj_step` leaves them.
    expected = [2.11, 3, 0, 0, -1, 0, 0.25, goal, 0.02]
    np.testing.assert_allclose(state.observation[0], expected, atol=1e-5)
    terms = {name: term[0] for name, term in state.info.items()}
    assert terms == pytest.approx({"reward_speed": 1.25, "reward_jerk": -0.75})


def test_a_card_picks_the_entries_that_the_policy_takes():
    assert make_task(registered(), {}, ("goal", "place")).policy_columns == (7, 0, 1, 2)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"keyframe": "parkt"}, "Did you mean 'parked'"),
        ({"sites": ()}, "List it in `sites`"),
        ({"action_box": rbench_jax.CustomTask.action_box}, "needs a ctrlrange"),
        ({"control": lambda self, state, action: action}, "the model takes 2 numbers"),
        ({"remember": lambda *_: {"second": 1.0}}, "Did you mean 'seconds'"),
        ({"remember": lambda *_: {"seconds": jnp.ones(2)}}, "but start_memory gives it"),
        ({"reward": lambda self, state, action: {"push": action}}, "should be one number"),
    ],
)
def test_a_mistake_is_named(members, message):
    with pytest.raises(InputError, match=message):
        make_task(registered(**members), {})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")
@pytest.mark.parametrize("is_noisy", [True, False])
def test_start_noise_is_blamed_only_where_it_is_the_cause(is_noisy):
    # The spring is too stiff for the timestep, which shows once anything moves it.
    stiff = CART.replace('name="y"', 'name="y" stiffness="1e7" springref="3"')
    members = {"start_state": rbench_jax.CustomTask.start_state} if is_noisy else {}
    action = 0.0 if is_noisy else np.nan
    result = rbench_jax.evaluate(
        lambda observation: jnp.full(1, action),
        task=registered(stiff, **members),
        grid="nominal",
        episodes=2,
        engine="mujoco",
    )
    assert result["nominal"]["diverged"] == 2
    assert ("the start noise makes" in str(result.data["warnings"])) == is_noisy
