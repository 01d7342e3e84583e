"""The last few observations, stacked: by a policy itself, or by a task card for its images."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.spec import Spec

# Looked up, since a fused multiply-add would round a level to just below a whole number, or not.
_BRIGHTNESS = np.outer([0.299, 0.587, 0.114], np.arange(256))


class Stack(NamedTuple):
    """A policy's last `frames` inputs, oldest first."""

    frames: int = 1
    #: What stands for the frames before the first: "zero", or "repeat" for the first itself.
    padding: str | None = None

    def memory_size(self, frame_size: int) -> int:
        """The earlier frames, after an entry that is 0 until an episode's first step."""
        return 1 + (self.frames - 1) * frame_size if self.frames > 1 else 0

    def push(self, frame: Array, memory: Array) -> tuple[Array, Array]:
        """The stack that ends in this frame, and the next memory."""
        if self.frames == 1:
            return frame, memory
        earlier = memory[1:]
        if self.padding == "repeat":
            earlier = jnp.where(memory[0] > 0, earlier, jnp.tile(frame, self.frames - 1))
        stacked = jnp.concatenate([earlier, frame])
        return stacked, jnp.append(1, stacked[len(frame) :]).astype(memory.dtype)


def stacked_frames(spec: Spec, observed: Array, earlier: Array | None) -> Array:
    """Each lane's stack, flattened, after this image. With no `earlier` stack it fills them all."""
    image = observed.reshape(len(observed), -1, spec.observation_shape[2]).astype(jnp.uint8)
    if spec.gray:
        red, green, blue = (jnp.asarray(_BRIGHTNESS[i])[image[..., i]] for i in range(3))
        frame = (red + green + blue).astype(jnp.uint8)
    else:
        frame = image.swapaxes(1, 2).reshape(len(image), -1)
    if earlier is None:
        return jnp.tile(frame, (1, spec.frames))
    return jnp.concatenate([earlier[:, frame.shape[1] :], frame], axis=1)
