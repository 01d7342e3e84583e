"""The policies that fixtures/generate_memory.py made, and the actions that they gave there."""

import jax
import numpy as np
from helpers import FIXTURES

MEMORY = FIXTURES.parent / "memory"
EXPECTED = {
    name.replace(":", "/"): value for name, value in np.load(MEMORY / "expected.npz").items()
}
OBSERVATIONS = EXPECTED.pop("observations")


def actions_of(policy, observations=OBSERVATIONS):
    """Its actions over one episode, in a box of ±1."""
    high = np.ones(policy.output_size)
    weights = policy.weights(0 * high if policy.discrete else -high, high, np.dtype(np.float32))
    architecture = policy.architecture

    def step(memory, seen):
        action, memory = architecture.actor(weights, seen, memory, 1.0, None)
        return memory, architecture.bounded(weights, action)

    weights = jax.device_put(weights)
    return jax.lax.scan(step, np.zeros(policy.memory_size, np.float32), observations)[1]
