"""The most damaging point in a box of parameters, or sequence of observation errors or pushes."""

from typing import Annotated, Any, Literal

import numpy as np
from jax import Array
from pydantic import Field

from rbench_jax.files.schema import Integer, Positive, Schema
from rbench_jax.probes.box import Box, rounded
from rbench_jax.probes.context import ProbeContext, Shifts, shown
from rbench_jax.probes.descent import GRADIENT_COST, RESTARTS, SEEDS, Space, descend
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.probes.growth import walk
from rbench_jax.reporting import drawing
from rbench_jax.tasks.task import robot_root

_POPULATION, _ELITE, _EPISODES = 32, 6, 2
_FINALISTS, _FINAL_EPISODES = 6, 16
_GRADIENT_STEPS, _GRADIENT_SHARE, _SEQUENCE_ITERATIONS = 96, 0.4, 60


class Settings(Schema):
    over: Literal["parameters", "observations", "pushes"] = "parameters"
    radius: Annotated[Positive, Field(lt=1)] = 0.05
    method: Literal["population", "gradient", "random"] = "population"
    budget: Annotated[Integer, Field(ge=1, le=10**10)] = 3_000_000
    eps: Positive = 0.02
    force: Positive = 20.0
    steps: Annotated[Integer, Field(ge=1, le=1000)] = 128


class Sequence:
    def __init__(self, context: ProbeContext, settings: Settings) -> None:
        if settings.over == "pushes":
            root = robot_root(context.task.model)
            planar = (
                not context.task.model.jnt_axis[context.task.model.jnt_type == 2, 1].any()
                and len(context.task.travelling) == 1
            )
            self.target, self.bounds = "dynamics", settings.force * np.array([1.0, not planar, 0.0])
            self.params: dict[str, Any] = {"body": context.task.model.body(root).name or str(root)}
        else:
            self.target, self.bounds, self.params = (
                "observation",
                np.full(len(context.task.shifted_columns), settings.eps),
                {},
            )
        self.shape: tuple[int, ...] = (
            min(settings.steps, context.nominal.horizon),
            len(self.bounds),
        )

    def shifts(self, point: np.ndarray) -> Shifts:
        params = self.params | {"repeat": True, "values": rounded(point * self.bounds)}
        return [{"target": self.target, "mode": "sequence", "params": params}]

    def tuned(self, points: Array) -> list[dict[str, Array]]:
        return [{"values": points * self.bounds[None, None]}]


def _mean_scores(
    context: ProbeContext, space: Space, points: np.ndarray, episodes: int
) -> np.ndarray:
    """A point where the physics diverges has no score, so it is never the worst."""
    return np.nan_to_num(
        context.scores(list(map(space.shifts, points)), context.fresh_seeds(episodes)).mean(axis=1),
        nan=np.inf,
    )


def _worst_of(
    context: ProbeContext, space: Space, points: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The lowest of a few noisy scores owes much to luck, so the leaders play again."""
    finalists = points[np.argsort(scores, kind="stable")[:_FINALISTS]]
    return finalists[_mean_scores(context, space, finalists, _FINAL_EPISODES).argmin()]


def search_box(context: ProbeContext, box: Box, method: str, budget: int) -> np.ndarray:
    """The cross-entropy method. `gradient` starts it from descents through the physics, and `random` never adapts."""
    generator, limit = np.random.default_rng(0), context.steps + budget
    population = generator.uniform(-1, 1, (_POPULATION, *box.shape))
    if method == "gradient":
        steps = min(_GRADIENT_STEPS, context.nominal.horizon)
        iterations = int(
            np.clip(_GRADIENT_SHARE * budget / (GRADIENT_COST * steps * RESTARTS * SEEDS), 4, 40)
        )
        population = descend(context, box, steps, walk(context).growth.window, iterations)[
            -_POPULATION:
        ]
    points, scores, spread = population[:0], np.zeros(0), np.ones(box.shape)
    while not len(points) or (context.steps < limit and len(points) < budget / _EPISODES / 100):
        latest = _mean_scores(context, box, population, _EPISODES)
        points, scores = np.concatenate([points, population]), np.concatenate([scores, latest])
        if method == "random":
            population = generator.uniform(-1, 1, population.shape)
        else:
            elite = population[np.argsort(latest, kind="stable")[:_ELITE]]
            spread = np.maximum((spread + elite.std(axis=0)) / 2, 0.25)
            # Half breed from the elite, and half from its centre, pushed out since damage peaks on the box's faces.
            parents = np.where(
                np.arange(_POPULATION)[:, None] % 2,
                1.2 * elite.mean(axis=0),
                np.resize(elite, population.shape),
            )
            population = np.clip(parents + spread * generator.normal(size=population.shape), -1, 1)
    return _worst_of(context, box, points, scores)


def _search_sequence(context: ProbeContext, space: Sequence) -> np.ndarray:
    candidates = descend(
        context, space, space.shape[0], max(walk(context).growth.window, 16), _SEQUENCE_ITERATIONS
    )
    return _worst_of(
        context, space, candidates, _mean_scores(context, space, candidates, 4 * _EPISODES)
    )


def _draw(
    context: ProbeContext, space: Box | Sequence, point: np.ndarray, confirmed: dict[str, Any]
) -> Any:
    height = max(3.0, 0.18 * point.shape[-1])
    figure, (found, scores) = drawing.panels(
        2, f"{context.job.subject.method}: worst case", size=(4.6, height)
    )
    if isinstance(space, Box):
        found.barh(space.names, point)
        found.set(xlabel="position in the box", xlim=(-1, 1), ylim=(len(point), -1))
    else:
        figure.colorbar(
            found.imshow(
                (point * space.bounds).T, cmap="RdBu_r", aspect="auto", interpolation="nearest"
            ),
            ax=found,
        )
        found.set(xlabel="control step", ylabel="entry")
    means, errors = np.array([list(estimate.values()) for estimate in confirmed.values()], float).T
    scores.bar(list(confirmed), means, yerr=errors)
    scores.set(ylabel=f"{context.measure} on fresh seeds")
    return figure


def worst_case(context: ProbeContext, settings: Settings) -> Finding:
    space = (
        Box(context, settings.radius)
        if settings.over == "parameters"
        else Sequence(context, settings)
    )
    before = context.seconds
    point = (
        search_box(context, space, settings.method, settings.budget)
        if isinstance(space, Box)
        else _search_sequence(context, space)
    )
    data: dict[str, Any] = {
        "simulation_seconds": context.seconds - before,
        "search_steps": context.steps,
    }
    found, notes = (
        {"worst_case": space.shifts(point)},
        [
            "Scores are on seeds that the search never saw, ± standard error. "
            "A search finds a bad case; a worse one may exist."
        ],
    )
    if settings.over == "observations" and not context.policy.network.memory_size:
        found["action_difference_attack"] = [
            {"target": "observation", "mode": "adversarial", "params": {"eps": settings.eps}}
        ]
    if isinstance(space, Sequence) and space.params:
        notes.append(f"The pushes are on {space.params['body']!r}.")
    if isinstance(space, Box):
        data["point"] = dict(zip(space.names, rounded(point), strict=True))
        notes.append(
            "In the box, from -1 to 1: "
            + ", ".join(f"{name} {value:+.2f}" for name, value in data["point"].items())
        )
    confirmed, grid = confirm(context, found)
    rows = [
        ["condition", context.measure],
        *([name, shown(estimate)] for name, estimate in confirmed.items()),
    ]
    return Finding(
        data | {"held_out": confirmed},
        rows,
        notes,
        lambda: _draw(context, space, point, confirmed),
        grid,
    )
