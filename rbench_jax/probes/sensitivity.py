"""Which parameters matter: gradients from short windows, checked against whole episodes."""

from typing import Literal, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import SensitivityOptions
from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import MeanAndError, mean_and_error, shown
from rbench_jax.probes.finding import Finding
from rbench_jax.probes.growth import Growth, Walk, walk
from rbench_jax.reporting import drawing
from rbench_jax.symbolic import jit

WINDOWS = 1024
#: A window's gradient is scaled down to at most this many times the typical size.
_CLIP = 10.0


Verdict = Literal["confirmed", "within noise", "gradient unreliable", "not confirmed"]


class ParameterEffect(TypedDict):
    """What one step of a parameter does. Only the leaders are checked on whole episodes."""

    parameter: str
    gradient: MeanAndError
    finite_difference: NotRequired[MeanAndError]
    below: NotRequired[MeanAndError]
    above: NotRequired[MeanAndError]
    verdict: NotRequired[Verdict]


class SensitivityData(TypedDict):
    """This probe's part of its JSON file."""

    window: int
    growth_rate_per_step: float
    tamed_windows: float
    nominal: MeanAndError
    parameters: list[ParameterEffect]


def _window_gradients(
    context: ProbeContext, box: Box, walked: Walk
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's gradient of its mean reward, and the episode that it lies in."""
    generator = np.random.default_rng(0)
    steps, episodes = generator.choice(np.argwhere(walked.running), WINDOWS).T
    starts = walked.state[steps, episodes]
    starts[:, list(context.task.travelling)] = 0
    centre = box.shifts(np.zeros(box.shape))
    rollout = context.differentiable(centre, [0] * WINDOWS, walked.growth.window)

    def reward(points: Array, starts: Array, resume: tuple[Array, Array]) -> Array:
        inputs = rollout.inputs._replace(shifts=box.tuned(points), start=starts)
        seen = rollout.trajectory(inputs, resume)
        return jnp.sum(seen.reward.sum(axis=0) / seen.running.sum(axis=0))

    resume = (steps, walked.policy_memory[steps, episodes])
    gradients = jit(jax.grad(reward))(jnp.zeros((WINDOWS, *box.shape)), starts, resume)
    return np.asarray(gradients, float), episodes


def _estimates(gradients: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, its standard error, and the share of windows that exploded and were scaled down."""
    sizes = np.nan_to_num(np.linalg.norm(gradients, axis=1), nan=np.inf)
    ordinary = sizes[np.isfinite(sizes) & (sizes > 0)]
    limit = _CLIP * np.median(ordinary) if ordinary.size else 1.0
    shrink = limit / np.maximum(sizes, limit)
    tamed = np.nan_to_num(gradients, posinf=0, neginf=0) * shrink[:, None]
    mean = tamed.mean(axis=0)
    # Windows of one episode are not independent, so their deviations are summed first.
    by_episode = np.array(
        [(tamed - mean)[episodes == episode].sum(axis=0) for episode in np.unique(episodes)]
    )
    error = np.sqrt(np.sum(by_episode**2, axis=0)) / len(tamed)
    return mean, error, float(np.mean(sizes > limit))


def _verdict(gradient: float, gradient_error: float, difference: MeanAndError) -> Verdict:
    mean = difference["mean"]
    error = difference["standard_error"]
    if mean is None or error is None:
        return "not confirmed"
    if abs(gradient - mean) > 2 * np.hypot(gradient_error, error):
        return "gradient unreliable"
    return "confirmed" if abs(mean) > 2 * error else "within noise"


def _row(effect: ParameterEffect, decimals: int) -> list[str]:
    return [
        effect["parameter"],
        shown(effect["gradient"], decimals),
        shown(effect.get("finite_difference"), decimals),
        shown(effect.get("below"), decimals),
        shown(effect.get("above"), decimals),
        effect.get("verdict", "not checked"),
    ]


def _draw(context: ProbeContext, rows: list[ParameterEffect], growth: Growth) -> Figure:
    size = (4.6, max(3.0, 0.2 * len(rows)))
    figure, (ranking, errors) = drawing.panels(2, f"{context.method}: sensitivity", size=size)

    def draw_ranking(label: str, offset: float, estimates: list[MeanAndError | None]) -> None:
        known = [
            (place + offset, estimate["mean"], estimate["standard_error"] or 0)
            for place, estimate in enumerate(estimates)
            if estimate and estimate["mean"] is not None
        ]
        places, means, spreads = np.reshape(known, (-1, 3)).T
        ranking.errorbar(means, places, xerr=spreads, fmt="o", markersize=3, label=label)

    draw_ranking("gradient of short windows", 0.0, [row["gradient"] for row in rows])
    draw_ranking("whole episodes", 0.3, [row.get("finite_difference") for row in rows])
    ranking.set_yticks(range(len(rows)), [row["parameter"] for row in rows])
    ranking.axvline(0, color="grey", linewidth=0.6)
    ranking.set(
        xlabel=f"change of {context.measure} per step of the parameter", ylim=(len(rows), -1)
    )
    ranking.legend(frameon=False, loc="lower right")
    errors.semilogy(np.arange(1, len(growth.factors) + 1), growth.factors)
    errors.yaxis.set_major_formatter("{x:g}")
    errors.yaxis.set_minor_formatter("")
    errors.axvline(growth.window, color="grey", linestyle=":")
    errors.set(
        xlabel="control steps (dotted: the window)",
        ylabel="growth of a small error, upper quartile",
    )
    return figure


def sensitivity(context: ProbeContext, settings: SensitivityOptions) -> Finding:
    """Rank the box's parameters by gradient, and check the leaders on whole episodes."""
    box = Box(context, settings.radius)
    walked = walk(context)
    growth = walked.growth
    mean, error, tamed = _estimates(*_window_gradients(context, box, walked))
    order = np.argsort(-np.abs(mean), kind="stable")

    # From reward per step to points per episode.
    points_per_return = context.in_points(1.0) - context.in_points(0.0)
    per_reward = points_per_return * walked.running.sum(axis=0).mean()
    slopes = mean[order] * per_reward
    slope_errors = error[order] * per_reward
    effects = [
        ParameterEffect(
            parameter=box.names[index], gradient=MeanAndError(mean=slope, standard_error=spread)
        )
        for index, slope, spread in zip(order, slopes, slope_errors, strict=True)
    ]

    units = np.eye(len(order))[order[: settings.confirm]]
    points = [np.zeros(box.shape), *-units, *units]
    nominal, *sides = context.scores(list(map(box.shifts, points)), context.held_out)
    for rank, (below, above) in enumerate(zip(*np.split(np.array(sides), 2), strict=True)):
        effect = effects[rank]
        effect["finite_difference"] = mean_and_error((above - below) / 2)
        effect["below"] = mean_and_error(below)
        effect["above"] = mean_and_error(above)
        effect["verdict"] = _verdict(slopes[rank], slope_errors[rank], effect["finite_difference"])

    data = SensitivityData(
        window=growth.window,
        growth_rate_per_step=growth.rate,
        tamed_windows=tamed,
        nominal=mean_and_error(nominal),
        parameters=effects,
    )
    decimals = int(np.clip(2 - np.log10(np.abs(mean).max() * per_reward + 1e-9), 2, 6))
    notes = [
        f"Changes of {context.measure} (nominal {shown(data['nominal'])}) for a step of "
        f"{settings.radius:.1%} of a value or of a sensor's std, ± standard error.",
        f"Errors grow at {growth.rate:.3f} per step, so windows are {growth.window} steps long; "
        f"{tamed:.1%} of them exploded and were scaled down.",
        "A gradient sees neither a fall nor anything past its window. Where it is unreliable, "
        "trust the whole episodes.",
    ]
    heading = ["parameter", "gradient", "whole episodes", "one step down", "one step up", "verdict"]
    return Finding(
        data=data,
        rows=[heading, *(_row(effect, decimals) for effect in effects)],
        notes=notes,
        draw=lambda: _draw(context, effects, growth),
    )
