"""Images as a policy takes them: gray if it wants, channels first, and the last few stacked."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.spec import Spec

# Looked up, since a fused multiply-add would round a level to just below a whole number, or not.
_BRIGHTNESS = np.outer([0.299, 0.587, 0.114], np.arange(256))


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
