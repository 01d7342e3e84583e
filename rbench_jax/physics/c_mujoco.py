"""The mujoco engine: C MuJoCo in float64, through `mujoco.batch`."""

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch

from rbench_jax.physics.c_simulations import Simulations
from rbench_jax.physics.cores import cores
from rbench_jax.physics.engine import MOCAP, Engine, Params, Pattern, Physics
from rbench_jax.physics.named_readings import recipe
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
            for field in recipe(model, name).fields:
                batch.bind(field)
    except (ValueError, KeyError, mujoco.FatalError) as error:
        return [f"what mujoco.batch refuses ({error})"]
    return []


class MujocoEngine(Engine):
    """Hands each block of lanes to C once per control step."""

    name = "mujoco"
    runs_on_host = True

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, pattern, dtype, reads)
        self.warm_start_size = model.nv + model.na + 1
        #: By number of lanes and of threads.
        self._idle: dict[tuple[int, int], list[Simulations]] = defaultdict(list)
        self._lock = threading.Lock()
        self._lanes_stepping = 0
        self._cores = cores()  # asking reads files, which is too slow for every step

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
        missing += [
            f"the field {name} (add a sensor, and read sensordata)"
            for name in reads
            if name in _ON_DEMAND
        ]
        return missing or _refused_by_batch(model, reads)

    def set_const(self, params: Params) -> Params:
        return params  # C derives its own, whenever a simulation's fields change

    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        like = state._replace(readings={name: state.readings[name] for name in self.reads})
        end = self._on_host(Simulations.step, like, params, state, ctrl, substeps)
        no_doubt = jnp.zeros(len(ctrl), self.dtype)
        return end._replace(readings=state.readings | end.readings), no_doubt

    def _read(self, params: Params, state: Physics, ctrl: Array) -> dict[str, Array]:
        like = {name: state.readings[name] for name in self.reads}
        return self._on_host(Simulations.forward, like, params, state, ctrl)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        like = jnp.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3), self.dtype)
        return self._on_host(Simulations.contact_forces, like, params, state, ctrl)

    def _on_host[Tree](
        self,
        method: Callable[..., object],
        like: Tree,
        params: Params,
        state: Physics,
        *rest: Array,
    ) -> Tree:
        """Call a method of `Simulations`, whose result has the leaves of `like`, in their order."""
        shapes, structure = jax.tree.flatten(jax.eval_shape(lambda tree: tree, like))

        def fill(outputs: Sequence[np.ndarray], *inputs: Array) -> None:
            leading = inputs[2].shape[:-1]  # under `vmap`, lanes have several axes
            lanes = math.prod(leading)
            params, state, ctrl, *substeps = jax.tree.map(
                lambda array: np.asarray(array).reshape(lanes, *array.shape[len(leading) :]), inputs
            )
            stepping = int(np.count_nonzero(substeps))
            with quiet_mujoco(), self._simulations(lanes, stepping) as simulations:
                result = method(simulations, params, state, ctrl, *substeps)
                for output, values in zip(outputs, jax.tree.leaves(result), strict=True):
                    np.copyto(output, values.reshape(output.shape))

        def in_place(_context: object, outputs: Sequence[object], *inputs: Array) -> None:
            fill([np.asarray(output) for output in outputs], *inputs)

        def copied(*inputs: Array) -> list[np.ndarray]:
            leading = inputs[2].shape[:-1]
            outputs = [np.empty((*leading, *shape.shape[1:]), shape.dtype) for shape in shapes]
            fill(outputs, *inputs)
            return outputs

        mocap = {name: state.readings[name] for name in MOCAP if name in self.reads}
        # On a CPU, XLA's own buffers can be used, at a fraction of the cost of `pure_callback`.
        leaves = lax.platform_dependent(
            params,
            state._replace(readings=mocap),
            *rest,
            cpu=buffer_callback(in_place, shapes, vmap_method="broadcast_all"),
            default=partial(jax.pure_callback, copied, shapes, vmap_method="broadcast_all"),
        )
        return jax.tree.unflatten(structure, leaves)

    @contextlib.contextmanager
    def _simulations(self, lanes: int, stepping: int) -> Iterator[Simulations]:
        """On all cores, or on a share of them while a block of over half this size is stepping."""
        with self._lock:
            shared = stepping and self._lanes_stepping > stepping / 2
            threads = max(1, self._cores // CONCURRENT_BLOCKS) if shared else self._cores
            idle = self._idle[lanes, threads]
            simulations = (
                idle.pop() if idle else Simulations(self.model, self.reads, lanes, threads)
            )
            self._lanes_stepping += stepping
        try:
            yield simulations
        finally:
            with self._lock:
                self._lanes_stepping -= stepping
                idle.append(simulations)
