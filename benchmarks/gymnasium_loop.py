"""The protocol as one plain Gymnasium loop: the baseline to beat, and the tests' second opinion.

It reads shifts as plain mappings, and shares no code with the package.
"""

import copy
import hashlib

import gymnasium
import mujoco
import numpy as np

#: By parameter: the model's field, the kind of element in its rows, and the columns that change.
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
        self.relu = self.file["activation"] == "relu"
        self.squash = self.file["squash"] == "tanh"
        self.mean = self.file.get("obs_mean", 0.0)
        self.std = self.file.get("obs_std", 1.0)
        self.clip = self.file.get("obs_clip", np.inf)
        self.scale = self.file.get("act_scale", 1.0)

    def forward(self, observation):
        """The action, and the input of each layer."""
        normalised = np.clip((observation - self.mean) / self.std, -self.clip, self.clip)
        values = [normalised.astype(np.float32)]
        for kernel, bias in self.layers[:-1]:
            hidden = values[-1] @ kernel + bias
            values.append(np.maximum(hidden, 0) if self.relu else np.tanh(hidden))
        kernel, bias = self.layers[-1]
        output = values[-1] @ kernel + bias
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
    """The text from which a shift's random stream is seeded."""
    params = written.get("params", {})
    return (
        f"{written['target']}|{written['mode']}|{params.get('param', '')}|{params.get('index', '')}"
    )


class Shift:
    """One shift during one episode. `condition` holds all of the episode's shifts."""

    def __init__(self, written, condition, seed, env, nominal, policy):
        self.target = written["target"]
        self.mode = written["mode"]
        self.schedule = written.get("schedule")
        self.env = env
        self.nominal = nominal
        self.policy = policy
        self.get = written.get("params", {}).get
        get = self.get
        label = stream_name(written)
        if "seed" in written and list(map(stream_name, condition)).count(label) > 1:
            label += f"|{written['seed']}"
        salt = int(hashlib.blake2b(label.encode(), digest_size=8).hexdigest(), 16) % 2**31
        self.rng = np.random.default_rng(np.random.SeedSequence([seed, salt]))
        self.history = []
        self.delay = None
        if self.mode == "push":
            self.onset = self.rng.integers(0, get("interval", 200))
            self.heading = None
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
        """The schedule's strength at step t."""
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
        """What a noise mode adds at step t."""
        get = self.get
        k = self.k(t)
        if self.mode == "gauss":
            return self.rng.normal(get("mu", 0), k * get("sigma", 0.05), size)
        if self.mode == "uniform":
            return self.rng.uniform(
                k * get("low", -get("range", 0.1)), k * get("high", get("range", 0.1)), size
            )
        return k * get("shift", get("value"))

    def values_in(self, model):
        """The model's array that this shift edits, and the index into it."""
        param = self.get("param")
        index = self.get("index", 2 if param == "gravity" else 0)
        if param in ("gravity", "wind"):
            return getattr(model.opt, param), index
        field, kind, column = FIELDS[param]
        if index == "all":
            row = slice(None)
        elif isinstance(index, str):
            row = getattr(model, kind)(index).id
        else:
            row = index
        return getattr(model, field), (row, column)

    def edit(self, t):
        """Edit the model for step t."""
        get = self.get
        k = self.k(t)
        values, where = self.values_in(self.env.model)
        low = get("low", 0.8)
        high = get("high", 1.2)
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
        """Add this shift's force, if a push is under way."""
        get = self.get
        direction = get("direction", "random_xy")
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
        """The action after this shift."""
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
        delay = self.get("steps", 1) if self.mode == "fixed" else self.delay
        return self.history[max(0, t - delay)]

    def on_observation(self, seen, t):
        """The observation after this shift."""
        get = self.get
        k = self.k(t)
        if self.mode == "interp":
            if self.delay is None or get("resample") == "step":
                self.delay = self.rng.uniform(get("low", 0), get("high"))
            self.history.append(seen)
            place = max(0.0, t - k * self.delay / self.env.dt)
            earlier = self.history[int(place)]
            later = self.history[min(int(place) + 1, t)]
            return earlier * (1 - place % 1) + later * (place % 1)
        if self.target != "observation":
            return seen
        if self.mode == "relative":
            return (
                seen
                + self.rng.normal(size=len(seen)) * get("frac", 0.05) * np.array(get("ref_std")) * k
            )
        if self.mode == "adversarial":
            eps = k * get("eps", 0.05)
            steps = get("steps", 10)
            if eps <= 0:
                return seen
            error = self.rng.uniform(-eps, eps, len(seen))
            clean = self.policy(seen)
            for _ in range(steps):
                error = np.clip(
                    error + 2.5 * eps / steps * np.sign(self.policy.ascent(seen + error, clean)),
                    -eps,
                    eps,
                )
            return seen + error
        return seen + (k * self.bias if self.mode == "bias" else self.noise(t, len(seen)))

    def on_state(self, t):
        """Add noise to qpos and qvel."""
        state = [self.env.data.qpos.copy(), self.env.data.qvel.copy()]
        for part, name in zip(state, ("q_sigma", "v_sigma"), strict=True):
            if sigma := self.get(name, self.get("sigma", 0)):
                part += self.rng.normal(0, self.k(t) * sigma, len(part))
        self.env.set_state(*state)


class Loop:
    """One environment and one policy, an episode at a time."""

    def __init__(self, env_id, policy, **env_kwargs):
        self.env = gymnasium.make(env_id, **env_kwargs).unwrapped
        self.policy = policy
        self.nominal = copy.copy(self.env.model)
        self.frame_skip = self.env.frame_skip
        self.scratch = mujoco.MjData(self.nominal)

    def edit(self, edits, t):
        """Apply these shifts to the model, and recompute its derived constants."""
        for shift in edits:
            shift.edit(t)
        if edits:
            mujoco.mj_setConst(self.env.model, self.scratch)

    def steps(self, written_shifts, seed, horizon):
        """Yield each step's reward, applied action and info, with `env` as that step left it."""
        env = self.env
        box = env.action_space
        seen, _ = env.reset(seed=seed)
        shifts = [
            Shift(written, written_shifts, seed, env, self.nominal, self.policy)
            for written in written_shifts
        ]
        edits = [shift for shift in shifts if shift.target == "dynamics" and shift.mode != "push"]
        scheduled = [shift for shift in edits if shift.schedule]
        pushes = [shift for shift in shifts if shift.mode == "push"]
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
                        lag = shift.k(t) * shift.rng.exponential(1 / shift.rate)
                        period = self.frame_skip * timestep + lag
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
        """One episode's rewards."""
        return [reward for reward, _, _ in self.steps(written_shifts, seed, horizon)]
