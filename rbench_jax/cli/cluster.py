"""Several machines, through `jax.distributed`."""

import jax

from rbench_jax.errors import InputError

# Processes meet again only to exit, and one may have much more to do than another.
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600


def join_cluster(by_hand: list[str] | None) -> slice:
    """Join the other processes, and return this one's share of a list that all of them hold."""
    try:
        if by_hand is None:
            jax.distributed.initialize(shutdown_timeout_seconds=_LONGEST_WAIT_SECONDS)
        else:
            address, count, rank = by_hand
            jax.distributed.initialize(
                coordinator_address=address,
                num_processes=int(count),
                process_id=int(rank),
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
