import os

import jax
import mujoco
import pytest
from common import bundled_as_npz

from rbench_jax.symbolic import xla_ffi

jax.config.update("jax_numpy_rank_promotion", "raise")
mujoco.set_mju_user_warning(lambda _: None)


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Commands run by the tests share one cache, and leave the user's alone."""
    os.environ["RBENCH_JAX_CACHE"] = str(tmp_path_factory.getbasetemp().parent / "compile_cache")
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "state")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def npz(tmp_path_factory):
    """The bundled policy of a task, as a plain .npz."""
    folder = tmp_path_factory.mktemp("policies")
    return lambda task="hopper": (
        path if (path := folder / f"{task}.npz").exists() else bundled_as_npz(task, path)
    )


@pytest.fixture
def compiles():
    """Grows by one for each compilation. A rollout takes two: its start and its advance."""
    xla_ffi.is_as_expected()  # which compiles once in a process
    events = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
