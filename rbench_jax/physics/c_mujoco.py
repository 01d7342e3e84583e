"""The mujoco engine: C MuJoCo in float64, called from the compiled program through `mujoco.batch`."""

import contextlib
import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch

from rbench_jax.physics.c_simulations import Simulations
from rbench_jax.physics.cores import cores
from rbench_jax.physics.engine import Engine, Params, Pattern, Physics
from rbench_jax.physics.warnings import quiet_mujoco

#: Blocks under way at once. With two, the cores step one while the other's policy acts.
CONCURRENT_BLOCKS = 2
#: Fields of `MjData` that a step leaves stale unless a sensor needs them.
_ON_DEMAND = ("subtree_linvel", "subtree_angmom", "energy", "qfrc_inverse")


def _refused_by_batch(model: mujoco.MjModel, reads: tuple[str, ...]) -> list[str]:
    """Found here, since an error inside the compiled program has no readable cause."""
    try:
        batch = Batch(model, 1, 1)
        for name in reads:
            batch.bind(name)
    except (ValueError, KeyError, mujoco.FatalError) as error:
        return [f"what mujoco.batch refuses ({error})"]
    return []


class MujocoEngine(Engine):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()) -> None:
        super().__init__(model, pattern, dtype, reads)
        self.warm_start_size = model.nv + model.na + 1  # qacc_warmstart, act and time
        self._idle: dict[tuple[int, int], list[Simulations]] = defaultdict(list)
        self._lock, self._stepping = threading.Lock(), 0

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        # Lanes move between simulations, and carry no more state than `Physics` holds.
        present = {
            "actuator or sensor delays": model.nhistory,
            "plugins with state": model.npluginstate,
            "plasticity": model.nplastic,
            "sleeping bodies": model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP),
        }
        missing = [feature for feature, found in present.items() if found]
        missing += [f"the field {name} (add a sensor, and read sensordata)" for name in reads if name in _ON_DEMAND]
        return missing or _refused_by_batch(model, reads)

    def set_const(self, params: Params) -> Params:
        return params  # C derives its own, whenever a simulation's fields change

    def step(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> tuple[Physics, Array]:
        own = state._replace(readings={name: state.readings[name] for name in self.reads})
        end = self._on_host(Simulations.step, own, params, state._replace(readings={}), ctrl, substeps)
        return end._replace(readings=state.readings | end.readings), jnp.zeros(len(ctrl), self.dtype)

    def _read(self, params: Params, state: Physics, ctrl: Array) -> dict[str, Array]:
        like = {name: state.readings[name] for name in self.reads}
        return self._on_host(Simulations.forward, like, params, state._replace(readings={}), ctrl)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        like = jnp.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3), self.dtype)
        return self._on_host(Simulations.contact_forces, like, params, state._replace(readings={}), ctrl)

    def _on_host(self, function: Callable[..., Any], like: Any, *args: Any) -> Any:
        def call(*inputs: Any) -> Any:
            leading = inputs[2].shape[:-1]  # under `vmap`, lanes have several axes
            params, state, ctrl, *substeps = jax.tree.map(
                lambda array: np.asarray(array).reshape(math.prod(leading), *array.shape[len(leading) :]), inputs
            )
            with quiet_mujoco(), self._simulations(len(ctrl), int(np.count_nonzero(substeps))) as simulations:
                result = function(simulations, params, state, ctrl, *substeps)
                return jax.tree.map(lambda array: array.astype(self.dtype).reshape(*leading, *array.shape[1:]), result)

        def in_place(_context: Any, outputs: Any, *inputs: Any) -> None:
            jax.tree.map(lambda output, values: np.copyto(np.asarray(output), values), outputs, call(*inputs))

        # On a CPU, XLA's own buffers can be used as they are, at a fraction of the cost of `pure_callback`.
        shapes = jax.eval_shape(lambda tree: tree, like)
        return lax.platform_dependent(
            *args,
            cpu=buffer_callback(in_place, shapes, vmap_method="broadcast_all"),
            default=functools.partial(jax.pure_callback, call, shapes, vmap_method="broadcast_all"),
        )

    @contextlib.contextmanager
    def _simulations(self, lanes: int, stepping: int) -> Iterator[Simulations]:
        """On all cores, or on a share of them while a block of over half this size is being stepped."""
        with self._lock:
            shared = stepping and self._stepping > stepping / 2
            shape = lanes, max(1, cores() // CONCURRENT_BLOCKS) if shared else cores()
            own = self._idle[shape].pop() if self._idle[shape] else Simulations(self.model, self.reads, *shape)
            self._stepping += stepping
        try:
            yield own
        finally:
            with self._lock:
                self._stepping -= stepping
                self._idle[shape].append(own)
