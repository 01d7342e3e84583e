"""Which back end runs a routine on each platform."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial

from jax import Array

from rbench_jax.errors import InputError, unknown
from rbench_jax.symbolic import card_check, cuda, jax_backend, xla_ffi
from rbench_jax.symbolic.cpu import CpuKernel
from rbench_jax.symbolic.ir import Routine

Implementation = Callable[..., Sequence[Array]]

_CHOICES = ("native", "jax")


def kernel_choice() -> str:
    """$RBENCH_JAX_KERNELS: `native`, or `jax` for plain JAX operations on every platform."""
    choice = os.environ.get("RBENCH_JAX_KERNELS", "").strip().lower() or "native"
    if choice not in _CHOICES:
        raise InputError(unknown("choice", choice, _CHOICES), "RBENCH_JAX_KERNELS")
    return choice


def _on_cpu(routine: Routine) -> Implementation | None:
    return CpuKernel(routine) if xla_ffi.is_as_expected() else None


def _on_cuda(routine: Routine) -> Implementation | None:
    cards = cuda.local_cards()
    if not all(map(cuda.is_available, cards)):
        return None
    kernel = cuda.CudaKernel(routine)
    for card in cards:
        card_check.check_once(
            routine,
            code=kernel.ptx + card.client.platform_version,
            card=card.device_kind,
            make_reference=lambda: CpuKernel(routine).on_host,
            candidate=partial(kernel.on_card, card),
        )
    return kernel


#: By platform. Each gives nothing if the installed JAX cannot call its code.
NATIVE: dict[str, Callable[[Routine], Implementation | None]] = {"cpu": _on_cpu, "cuda": _on_cuda}


def implement(routine: Routine, platform: str | None) -> Implementation:
    """Machine code where the platform has a back end, and otherwise plain JAX."""
    if platform in NATIVE and kernel_choice() == "native":
        if native := NATIVE[platform](routine):
            return native
        warnings.warn(
            f"this release of JAX cannot call native kernels on {platform}, so the physics will "
            "be far slower. Upgrade rbench-jax, or install an earlier JAX",
            stacklevel=1,
        )
    return partial(jax_backend.evaluate, routine)
