"""The peers on an accelerator: python device_peers.py PEER ENV_ID POLICY.npz WORLDS...

Each is timed on bare physics, one control step at a time, from the states that the policy visits
and with the actions that it takes there. It prints its best control steps per second.
"""

import json
import sys
import time

import mujoco
import numpy as np
from gymnasium_loop import Loop, NumpyPolicy

VISITED_STEPS = 2000
TIMED_SECONDS = 2.0


def visited(loop, worlds):
    """qpos, qvel, ctrl and the solver's warm start, with a row for each world."""
    data = loop.env.data
    rows = []
    seed = 10000
    while len(rows) < VISITED_STEPS:
        for _ in loop.steps([], seed, VISITED_STEPS):
            fields = data.qpos, data.qvel, data.ctrl, data.qacc_warmstart
            rows.append([field.copy() for field in fields])
        seed += 1
    chosen = np.arange(worlds) % len(rows)
    return [np.array(field, np.float32)[chosen] for field in zip(*rows, strict=True)]


def steps_per_second(control_step, wait, worlds):
    """After one call that is not timed. Calls are queued ten at a time, so that none waits."""
    wait(control_step())
    calls = 0
    started = time.perf_counter()
    while time.perf_counter() - started < TIMED_SECONDS:
        wait([control_step() for _ in range(10)])
        calls += 10
    return calls * worlds / (time.perf_counter() - started)


def mujoco_warp(loop, worlds):
    """On a GPU, the control step is captured as a CUDA graph."""
    import mujoco_warp as mjw
    import warp as wp

    model = mjw.put_model(loop.nominal)
    data = mjw.make_data(loop.nominal, nworld=worlds)
    fields = data.qpos, data.qvel, data.ctrl, data.qacc_warmstart
    states = [wp.array(values) for values in visited(loop, worlds)]

    def control_step():
        for field, values in zip(fields, states, strict=True):
            wp.copy(field, values)
        for _ in range(loop.env.frame_skip):
            mjw.step(model, data)

    def wait(_):
        wp.synchronize()

    if not wp.get_device().is_cuda:
        return steps_per_second(control_step, wait, worlds)
    control_step()
    with wp.ScopedCapture() as capture:
        control_step()
    return steps_per_second(lambda: wp.capture_launch(capture.graph), wait, worlds)


def stock_mjx(loop, worlds):
    """jit(vmap(step))."""
    import jax
    from mujoco import mjx

    model = mjx.put_model(loop.nominal, impl="jax")
    blank = mjx.make_data(loop.nominal, impl="jax")

    @jax.jit
    @jax.vmap
    def control_step(qpos, qvel, ctrl, warm_start):
        data = blank.replace(qpos=qpos, qvel=qvel, ctrl=ctrl, qacc_warmstart=warm_start)
        substeps = loop.env.frame_skip
        return jax.lax.fori_loop(0, substeps, lambda _, data: mjx.step(model, data), data).qpos

    states = jax.device_put(visited(loop, worlds))
    return steps_per_second(lambda: control_step(*states), jax.block_until_ready, worlds)


PEERS = {"MuJoCo Warp": mujoco_warp, "stock MJX": stock_mjx}

if __name__ == "__main__":
    peer, env_id, policy, *sizes = sys.argv[1:]
    mujoco.set_mju_user_warning(lambda _: None)
    rates = [PEERS[peer](Loop(env_id, NumpyPolicy(policy)), int(worlds)) for worlds in sizes]
    print(json.dumps({"steps_per_second": max(rates), "worlds": sizes[np.argmax(rates)]}))
