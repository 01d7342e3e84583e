"""Several machines, through `jax.distributed`."""

import os
import re
from collections.abc import Mapping

import jax

from rbench_jax.errors import InputError

# Processes may meet again only to exit, and one may have much more to do than another.
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600


def _tasks_on_node(environment: Mapping[str, str]) -> int:
    """Slurm writes `2(x3),1` for three nodes of two tasks and then one of one."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", "1"))
    per_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return per_node[int(environment.get("SLURM_NODEID", 0)) % len(per_node)]


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """The visible GPUs that are this process's, where JAX by itself would take only one."""
    visible = [name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    if not visible or "SLURM_LOCALID" not in environment or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    gpus = list(range(len(visible)))
    sees_only_its_own = (
        "SLURM_GPUS_PER_TASK" in environment
        or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")
        or int(environment.get("SLURM_GPUS_ON_NODE", 0)) > len(gpus)
    )
    if sees_only_its_own:
        return gpus
    return gpus[int(environment["SLURM_LOCALID"]) % len(gpus) :: _tasks_on_node(environment)]


def join_cluster(by_hand: list[str] | None) -> slice:
    """Join the other processes, and return this one's share of a list that all of them hold."""
    try:
        address, count, rank = by_hand or (None, None, None)
        jax.distributed.initialize(
            coordinator_address=address,
            num_processes=None if count is None else int(count),
            process_id=None if rank is None else int(rank),
            local_device_ids=slurm_gpus(os.environ),
            # By default it would listen on every interface, whichever address was named.
            coordinator_bind_address=address,
            shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot join a cluster ({error}). Outside Slurm and TPU pods, pass "
            "--cluster HOST:PORT COUNT RANK"
        ) from None
    return slice(jax.process_index(), None, jax.process_count())
