"""Which parameters matter: gradients from short windows, checked against whole episodes."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from rbench_jax.files.schema import Integer, Positive, Schema
from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext, mean_and_error, shown
from rbench_jax.probes.finding import Finding
from rbench_jax.probes.growth import Growth, Walk, walk
from rbench_jax.reporting import drawing
from rbench_jax.symbolic import jit

WINDOWS = 1024
#: A window's gradient is scaled down to at most this many times the typical size.
_CLIP = 10.0


class Settings(Schema):
    radius: Annotated[Positive, Field(lt=1)] = 0.05
    confirm: Annotated[Integer, Field(ge=1, le=1000)] = 30


def _window_gradients(
    context: ProbeContext, box: Box, walked: Walk
) -> tuple[np.ndarray, np.ndarray]:
    """One backward pass: each window's gradient of its mean reward, and the episode that it lies in."""
    window, generator = walked.growth.window, np.random.default_rng(0)
    steps, episodes = generator.choice(np.argwhere(walked.running), WINDOWS).T
    starts = walked.state[steps, episodes]
    starts[:, list(context.task.travelling)] = 0
    rollout = context.differentiable(box.shifts(np.zeros(box.shape)), [0] * WINDOWS, window)

    def reward(points: Any, starts: Any, resume: Any) -> Any:
        seen = rollout.trajectory(
            rollout.inputs._replace(shifts=box.tuned(points), start=starts), resume
        )
        return jnp.sum(seen.reward.sum(axis=0) / seen.running.sum(axis=0))

    gradient = jit(jax.grad(reward))
    return np.asarray(
        gradient(
            jnp.zeros((WINDOWS, *box.shape)), starts, (steps, walked.policy_memory[steps, episodes])
        ),
        float,
    ), episodes


def _estimates(gradients: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Mean and standard error, with the few exploded windows tamed. Windows of one episode are not independent."""
    sizes = np.nan_to_num(np.linalg.norm(gradients, axis=1), nan=np.inf)
    limit = (
        _CLIP * np.median(sizes[np.isfinite(sizes) & (sizes > 0)])
        if (np.isfinite(sizes) & (sizes > 0)).any()
        else 1.0
    )
    tamed = (
        np.nan_to_num(gradients, posinf=0, neginf=0) * (limit / np.maximum(sizes, limit))[:, None]
    )
    mean = tamed.mean(axis=0)
    by_episode = np.array(
        [(tamed - mean)[episodes == episode].sum(axis=0) for episode in np.unique(episodes)]
    )
    return mean, np.sqrt(np.sum(by_episode**2, axis=0)) / len(tamed), float(np.mean(sizes > limit))


def _verdict(gradient: dict[str, Any], difference: dict[str, Any]) -> str:
    if difference["mean"] is None or difference["standard_error"] is None:
        return "not confirmed"
    allowed = 2 * np.hypot(gradient["standard_error"], difference["standard_error"])
    if abs(gradient["mean"] - difference["mean"]) > allowed:
        return "gradient unreliable"
    return (
        "confirmed"
        if abs(difference["mean"]) > 2 * difference["standard_error"]
        else "within noise"
    )


def _draw(context: ProbeContext, rows: list[dict[str, Any]], growth: Growth) -> Any:
    figure, (ranking, errors) = drawing.panels(
        2, f"{context.job.subject.method}: sensitivity", size=(4.6, max(3.0, 0.2 * len(rows)))
    )
    for key, label, offset in (
        ("gradient", "gradient of short windows", 0.0),
        ("finite_difference", "whole episodes", 0.3),
    ):
        known = [
            (place + offset, row[key]["mean"], row[key]["standard_error"] or 0)
            for place, row in enumerate(rows)
            if row.get(key) and row[key]["mean"] is not None
        ]
        places, means, spreads = np.reshape(known, (-1, 3)).T
        ranking.errorbar(means, places, xerr=spreads, fmt="o", markersize=3, label=label)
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


def sensitivity(context: ProbeContext, settings: Settings) -> Finding:
    box, walked = Box(context, settings.radius), walk(context)
    mean, error, tamed = _estimates(*_window_gradients(context, box, walked))
    per_reward = (context.in_points(1.0) - context.in_points(0.0)) * walked.running.sum(
        axis=0
    ).mean()
    order = np.argsort(-np.abs(mean), kind="stable")
    rows: list[dict[str, Any]] = [
        {
            "parameter": box.names[i],
            "gradient": {"mean": mean[i] * per_reward, "standard_error": error[i] * per_reward},
        }
        for i in order
    ]
    units = np.eye(len(order))[order[: settings.confirm]]
    nominal, *sides = context.scores(
        [box.shifts(point) for point in (0 * units[0], *-units, *units)], context.held_out
    )
    for row, below, above in zip(rows, *np.split(np.array(sides), 2), strict=False):
        row |= {
            "finite_difference": mean_and_error((above - below) / 2),
            "below": mean_and_error(below),
            "above": mean_and_error(above),
        }
        row["verdict"] = _verdict(row["gradient"], row["finite_difference"])
    growth = walked.growth
    data: dict[str, Any] = {
        "window": growth.window,
        "growth_rate_per_step": growth.rate,
        "tamed_windows": tamed,
        "nominal": mean_and_error(nominal),
    }
    decimals = int(np.clip(2 - np.log10(np.abs(mean).max() * per_reward + 1e-9), 2, 6))
    keys = ("gradient", "finite_difference", "below", "above")
    table = [
        [
            row["parameter"],
            *(shown(row.get(key), decimals) for key in keys),
            row.get("verdict", "not checked"),
        ]
        for row in rows
    ]
    notes = [
        f"Changes of {context.measure} (nominal {shown(data['nominal'])}) for a step of {settings.radius:.1%} of a "
        "value or of a sensor's std, ± standard error.",
        f"Errors grow at {growth.rate:.3f} per step, so windows are {growth.window} steps long; {tamed:.1%} of "
        "them exploded and were scaled down.",
        "A gradient sees neither a fall nor anything past its window. Where it is unreliable, "
        "trust the whole episodes.",
    ]
    heading = ["parameter", "gradient", "whole episodes", "one step down", "one step up", "verdict"]
    return Finding(
        data | {"parameters": rows}, [heading, *table], notes, lambda: _draw(context, rows, growth)
    )
