"""The protocol as one plain Gymnasium loop in NumPy: the baseline to beat, and the tests' second opinion.

It reads shifts as plain mappings, and shares no code with the package.
"""

import copy
import hashlib

import gymnasium
import mujoco
import numpy as np

FIELDS = {
    "body_mass": ("body_mass", "body", ...),
    "body_inertia": ("body_inertia", "body", 0),
    "body_pos": ("body_pos", "body", 2),
    "body_pos_xyz": ("body_pos", "body", ...),
    "dof_damping": ("dof_damping", "joint", ...),
    "dof_frictionloss": ("dof_frictionloss", "joint", ...),
    "geom_friction": ("geom_friction", "geom", 0),
    "geom_size": ("geom_size", "geom", 0),
    "geom_size_xyz": ("geom_size", "geom", ...),
    "actuator_gear": ("actuator_gear", "actuator", 0),
}


class NumpyPolicy:
    """A plain .npz policy, for one observation or a batch."""

    def __init__(self, path):
        self.file = dict(np.load(path))
        self.layers = [
            (self.file[f"w{i}"], self.file[f"b{i}"]) for i in range(9) if f"w{i}" in self.file
        ]
        self.relu, self.squash = self.file["activation"] == "relu", self.file["squash"] == "tanh"
        self.mean, self.std = self.file.get("obs_mean", 0.0), self.file.get("obs_std", 1.0)
        self.clip, self.scale = self.file.get("obs_clip", np.inf), self.file.get("act_scale", 1.0)

    def forward(self, observation):
        values = [
            np.clip((observation - self.mean) / self.std, -self.clip, self.clip).astype(np.float32)
        ]
        for kernel, bias in self.layers[:-1]:
            hidden = values[-1] @ kernel + bias
            values.append(np.maximum(hidden, 0) if self.relu else np.tanh(hidden))
        output = values[-1] @ self.layers[-1][0] + self.layers[-1][1]
        return (np.tanh(output) if self.squash else output) * self.scale, values

    def __call__(self, observation):
        return self.forward(observation)[0]

    def ascent(self, observation, clean):
        """The gradient of |actor(observation) - clean|², up to a positive factor."""
        action, values = self.forward(observation)
        gradient = (action - clean) * (1 - (action / self.scale) ** 2 if self.squash else 1)
        for (kernel, _), value in zip(self.layers[:0:-1], values[:0:-1], strict=True):
            gradient = (kernel @ gradient) * (value > 0 if self.relu else 1 - value**2)
        return (self.layers[0][0] @ gradient) * (np.abs(values[0]) < self.clip)


def stream_name(written):
    params = written.get("params", {})
    return (
        f"{written['target']}|{written['mode']}|{params.get('param', '')}|{params.get('index', '')}"
    )


class Shift:
    def __init__(self, written, condition, seed, env, nominal, policy):
        self.target, self.mode, self.schedule = (
            written["target"],
            written["mode"],
            written.get("schedule"),
        )
        self.params, self.env, self.nominal, self.policy = (
            written.get("params", {}),
            env,
            nominal,
            policy,
        )
        get = self.get = self.params.get
        label = stream_name(written)
        if "seed" in written and list(map(stream_name, condition)).count(label) > 1:
            label += f"|{written['seed']}"
        salt = int(hashlib.blake2b(label.encode(), digest_size=8).hexdigest(), 16) % 2**31
        self.rng, self.history, self.delay = (
            np.random.default_rng(np.random.SeedSequence([seed, salt])),
            [],
            None,
        )
        if self.mode == "push":
            self.onset, self.heading = self.rng.integers(0, get("interval", 200)), None
        elif self.mode == "bias":
            size = env.observation_space.shape
            spread = get("low", -0.05), get("high", 0.05)
            self.bias = (
                self.rng.normal(0, get("sigma"), size)
                if get("sigma")
                else self.rng.uniform(*spread, size)
            )
        elif self.mode == "substep":
            self.rate = self.rng.uniform(get("lambda_low", 125), get("lambda_high", 1000))
        elif self.mode == "buffer":
            self.delay = self.rng.integers(get("low", 0), get("high", 1) + 1)

    def k(self, t):
        if not self.schedule:
            return 1.0
        s = {
            "type": "constant",
            "start": 0,
            "end": 1,
            "t0": 0,
            "t1": 1,
            "period": 1000,
        } | self.schedule
        progress = {
            "constant": 0,
            "linear": min(max((t - s["t0"]) / max(s["t1"] - s["t0"], 1e-8), 0), 1),
            "step": t >= s["t1"],
            "sine": (1 + np.sin(2 * np.pi * t / s["period"])) / 2,
        }
        return s["start"] + (s["end"] - s["start"]) * progress[s["type"]]

    def noise(self, t, size):
        get, k = self.get, self.k(t)
        if self.mode == "gauss":
            return self.rng.normal(get("mu", 0), k * get("sigma", 0.05), size)
        if self.mode == "uniform":
            return self.rng.uniform(
                k * get("low", -get("range", 0.1)), k * get("high", get("range", 0.1)), size
            )
        return k * get("shift", get("value"))

    def values_in(self, model):
        param, index = (
            self.get("param"),
            self.get("index", 2 if self.get("param") == "gravity" else 0),
        )
        if param in ("gravity", "wind"):
            return getattr(model.opt, param), index
        field, kind, column = FIELDS[param]
        row = (
            slice(None)
            if index == "all"
            else getattr(model, kind)(index).id
            if isinstance(index, str)
            else index
        )
        return getattr(model, field), (row, column)

    def edit(self, t):
        get, k, (values, where) = self.get, self.k(t), self.values_in(self.env.model)
        low, high = get("low", 0.8), get("high", 1.2)
        if self.mode in ("set", "translate"):
            values[where] = (
                get("value") if self.mode == "set" else values[where] + k * np.array(get("offset"))
            )
            return
        amount = {
            "scale": lambda: get("factor", 1),
            "gauss": lambda: self.rng.normal(get("mu", 1), get("sigma", 0.1)),
            "uniform": lambda: self.rng.uniform(low, high),
            "loguniform": lambda: np.exp(self.rng.uniform(np.log(low), np.log(high))),
        }[self.mode]()
        if get("operation") == "set":
            values[where] = get("nominal") + (amount - get("nominal")) * k
        else:
            values[where] = self.values_in(self.nominal)[0][where] * amount * k

    def push(self, t):
        get, direction = self.get, self.get("direction", "random_xy")
        phase = (t - self.onset) % get("interval", 200)
        if t >= self.onset and phase == 0:
            if direction == "random_xy":
                angle = self.rng.uniform(0, 2 * np.pi)
                direction = [np.cos(angle), np.sin(angle), 0]
            elif direction == "random_x":
                direction = [self.rng.choice([-1.0, 1.0]), 0, 0]
            self.heading = np.divide(direction, np.linalg.norm(direction))
        if t >= self.onset and phase < get("duration", 10):
            self.env.data.body(get("body", "torso")).xfrc_applied[:3] += (
                self.k(t) * get("force", 50) * self.heading
            )

    def on_action(self, action, t):
        box = self.env.action_space
        if self.target == "action":
            action = np.clip(action, box.low, box.high) if self.get("clip_first") else action
            if self.mode == "oppose":
                change = -self.k(t) * self.get("eps", 0.2) * action / np.linalg.norm(action)
            else:
                change = self.noise(t, len(action))
            return np.clip(action + change, box.low, box.high)
        if self.mode not in ("fixed", "buffer"):
            return action
        if self.get("resample") == "step":
            drawn = self.rng.integers(self.get("low", 0), self.get("high", 1) + 1)
            self.delay = min(drawn, self.delay + 1) if t else drawn
        self.history.append(action)
        return self.history[
            max(0, t - (self.get("steps", 1) if self.mode == "fixed" else self.delay))
        ]

    def on_observation(self, seen, t):
        get, k = self.get, self.k(t)
        if self.mode == "interp":
            if self.delay is None or get("resample") == "step":
                self.delay = self.rng.uniform(get("low", 0), get("high"))
            self.history.append(seen)
            place = max(0.0, t - k * self.delay / self.env.dt)
            return self.history[int(place)] * (1 - place % 1) + self.history[
                min(int(place) + 1, t)
            ] * (place % 1)
        if self.target != "observation":
            return seen
        if self.mode == "relative":
            return (
                seen
                + self.rng.normal(size=len(seen)) * get("frac", 0.05) * np.array(get("ref_std")) * k
            )
        if self.mode == "adversarial":
            eps, steps = k * get("eps", 0.05), get("steps", 10)
            if eps <= 0:
                return seen
            error, clean = self.rng.uniform(-eps, eps, len(seen)), self.policy(seen)
            for _ in range(steps):
                error = np.clip(
                    error + 2.5 * eps / steps * np.sign(self.policy.ascent(seen + error, clean)),
                    -eps,
                    eps,
                )
            return seen + error
        return seen + (k * self.bias if self.mode == "bias" else self.noise(t, len(seen)))

    def on_state(self, t):
        state = [self.env.data.qpos.copy(), self.env.data.qvel.copy()]
        for part, name in zip(state, ("q_sigma", "v_sigma"), strict=True):
            if sigma := self.get(name, self.get("sigma", 0)):
                part += self.rng.normal(0, self.k(t) * sigma, len(part))
        self.env.set_state(*state)


class Loop:
    def __init__(self, env_id, policy, **env_kwargs):
        self.env, self.policy = gymnasium.make(env_id, **env_kwargs).unwrapped, policy
        self.nominal, self.frame_skip = copy.copy(self.env.model), self.env.frame_skip
        self.scratch = mujoco.MjData(self.nominal)

    def edit(self, edits, t):
        for shift in edits:
            shift.edit(t)
        if edits:
            mujoco.mj_setConst(self.env.model, self.scratch)

    def steps(self, written_shifts, seed, horizon):
        """Yields each step's reward, applied action and info, with `env` in the state that the step reached."""
        env, box = self.env, self.env.action_space
        seen, _ = env.reset(seed=seed)
        shifts = [
            Shift(written, written_shifts, seed, env, self.nominal, self.policy)
            for written in written_shifts
        ]
        edits = [shift for shift in shifts if shift.target == "dynamics" and shift.mode != "push"]
        scheduled, pushes = (
            [shift for shift in edits if shift.schedule],
            [s for s in shifts if s.mode == "push"],
        )
        self.edit(edits, 0)
        try:
            for t in range(horizon):
                for shift in shifts:
                    seen = shift.on_observation(seen, t)
                action = np.clip(self.policy(seen), box.low, box.high)
                self.edit(scheduled, t)
                env.data.xfrc_applied[:] = 0
                for shift in pushes:
                    shift.push(t)
                for shift in reversed(shifts):
                    action = shift.on_action(action, t)
                    if shift.mode == "substep":
                        timestep = env.model.opt.timestep
                        period = self.frame_skip * timestep + shift.k(t) * shift.rng.exponential(
                            1 / shift.rate
                        )
                        env.frame_skip = max(1, round(period / timestep))
                seen, reward, terminated, _, info = env.step(action)
                noisy = (
                    shift for shift in shifts if shift.target == "reward" and shift.mode != "delay"
                )
                yield reward + sum(shift.noise(t + 1, None) for shift in noisy), action, info
                if terminated:
                    return
                for shift in shifts:
                    if shift.target == "transition":
                        shift.on_state(t + 1)
        finally:
            env.frame_skip = self.frame_skip
            for shift in edits:
                shift.values_in(env.model)[0][:] = shift.values_in(self.nominal)[0]
            mujoco.mj_setConst(env.model, self.scratch)

    def rewards(self, written_shifts, seed, horizon):
        return [reward for reward, _, _ in self.steps(written_shifts, seed, horizon)]
