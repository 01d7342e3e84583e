"""The most damaging point in a box of parameters, or sequence of observation errors or pushes."""

from typing import NotRequired, TypedDict

import chex
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import WorstCaseOptions
from rbench_jax.errors import InputError
from rbench_jax.hosted.engine import HostedEngine
from rbench_jax.probes.axes import is_planar
from rbench_jax.probes.box import Box, rounded
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.probes.culprits import Culprit, culprits, culprits_note, only, suspects
from rbench_jax.probes.descent import GRADIENT_COST, RESTARTS, SEEDS, Space, descend
from rbench_jax.probes.estimate import MeanAndError, shown
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.probes.growth import walk
from rbench_jax.probes.sensors import sensor_names
from rbench_jax.reporting import drawing
from rbench_jax.shifts.selection import robot_root

_POPULATION = 32
_ELITE = 6
_EPISODES = 2
_FINALISTS = 6
_FINAL_EPISODES = 16
_GRADIENT_STEPS = 96
#: The part of the budget that the `gradient` method spends on its descents.
_GRADIENT_SHARE = 0.4
_SEQUENCE_ITERATIONS = 60
_MOST_DRAWN = 40
_CAVEAT = (
    "Scores are on seeds that the search never saw, ± standard error. "
    "A search finds a bad case; a worse one may exist."
)


class SearchData(TypedDict):
    """What the search cost, and where it ended."""

    simulation_seconds: float
    search_steps: int
    #: By parameter, from -1 to 1. A sequence is in the grid file instead.
    point: NotRequired[dict[str, float]]


class WorstCaseData(SearchData):
    """This probe's part of its JSON file."""

    held_out: dict[str, MeanAndError]
    #: Over parameters, the few that do most of the damage.
    culprits: NotRequired[list[Culprit]]


class SequenceSpace:
    """Repeating sequences of pushes or observation errors, as steps x entries from -1 to 1."""

    def __init__(self, context: ProbeContext, settings: WorstCaseOptions) -> None:
        task = context.task
        self.params: dict[str, object] = {}
        if settings.over == "pushes":
            root = robot_root(task.model)
            self.target = "dynamics"
            self.bounds = settings.force * np.array([1.0, 0.0 if is_planar(task) else 1.0, 0.0])
            self.params["body"] = task.model.body(root).name or str(root)
        else:
            self.target = "observation"
            self.bounds = np.full(len(task.spec.shifted_columns), settings.eps)
        steps = min(settings.steps, context.nominal.horizon)
        self.shape: tuple[int, ...] = (steps, len(self.bounds))

    def shifts(self, point: np.ndarray) -> Shifts:
        """The condition that plays one sequence."""
        chex.assert_shape(point, self.shape)
        params = self.params | {"repeat": True, "values": rounded(point * self.bounds).tolist()}
        return [WrittenShift(target=self.target, mode="sequence", params=params)]

    def tuned(self, points: Array) -> list[dict[str, Array]]:
        """The same, as a differentiable rollout's inputs, for one sequence per episode."""
        chex.assert_shape(points, (None, *self.shape))
        return [{"values": points * self.bounds[None, None]}]


def _mean_scores(
    context: ProbeContext, space: Space, points: np.ndarray, episodes: int
) -> np.ndarray:
    """A point where the physics diverges has no score, so it is never the worst."""
    scores = context.scores(list(map(space.shifts, points)), context.fresh_seeds(episodes))
    return np.nan_to_num(scores.mean(axis=1), nan=np.inf)


def _worst_of(
    context: ProbeContext, space: Space, points: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The lowest of a few noisy scores owes much to luck, so the leaders play again."""
    finalists = points[np.argsort(scores, kind="stable")[:_FINALISTS]]
    return finalists[_mean_scores(context, space, finalists, _FINAL_EPISODES).argmin()]


def search_box(context: ProbeContext, box: Box, method: str, budget: int) -> np.ndarray:
    """Find the worst point by the cross-entropy method.

    `gradient` starts it from descents through the physics, and `random` never adapts.
    """
    generator = np.random.default_rng(0)
    limit = context.steps + budget
    population = generator.uniform(-1, 1, (_POPULATION, *box.shape))
    if method == "gradient":
        steps = min(_GRADIENT_STEPS, context.nominal.horizon)
        iteration_cost = GRADIENT_COST * steps * RESTARTS * SEEDS
        iterations = int(np.clip(_GRADIENT_SHARE * budget / iteration_cost, 4, 40))
        candidates = descend(context, box, steps, walk(context).growth.window, iterations)
        population = candidates[-_POPULATION:]
    points = np.zeros((0, *box.shape))
    scores = np.zeros(0)
    spread = np.ones(box.shape)
    while not len(points) or (context.steps < limit and len(points) < budget / _EPISODES / 100):
        latest = _mean_scores(context, box, population, _EPISODES)
        points = np.concatenate([points, population])
        scores = np.concatenate([scores, latest])
        if method == "random":
            population = generator.uniform(-1, 1, population.shape)
        else:
            elite = population[np.argsort(latest, kind="stable")[:_ELITE]]
            spread = np.maximum((spread + elite.std(axis=0)) / 2, 0.25)
            # Half breed from the elite, and half from its centre, which is pushed out
            # since damage peaks on the box's faces.
            parents = np.where(
                np.arange(_POPULATION)[:, None] % 2,
                1.2 * elite.mean(axis=0),
                np.resize(elite, population.shape),
            )
            population = np.clip(parents + spread * generator.normal(size=population.shape), -1, 1)
    return _worst_of(context, box, points, scores)


def _search_sequence(context: ProbeContext, space: SequenceSpace) -> np.ndarray:
    steps, _ = space.shape
    window = max(walk(context).growth.window, 16)
    candidates = descend(context, space, steps, window, _SEQUENCE_ITERATIONS)
    scores = _mean_scores(context, space, candidates, 4 * _EPISODES)
    return _worst_of(context, space, candidates, scores)


def _draw_scores(context: ProbeContext, plot: Axes, scores: dict[str, MeanAndError]) -> None:
    means = np.array([estimate["mean"] for estimate in scores.values()], float)
    errors = np.array([estimate["standard_error"] for estimate in scores.values()], float)
    plot.barh(list(scores), means, xerr=errors, height=0.6)
    plot.set(xlabel=f"{context.measure} on fresh seeds", ylim=(len(scores), -1))


def _draw_box(
    context: ProbeContext,
    box: Box,
    point: np.ndarray,
    named: list[int],
    scores: dict[str, MeanAndError],
) -> Figure:
    others = [each for each in np.argsort(-np.abs(point), kind="stable") if each not in named]
    drawn = [*named, *others][:_MOST_DRAWN]
    size = (5.6, max(3.0, 0.2 * len(drawn)))
    figure, (outcome, found) = drawing.panels(2, f"{context.method}: worst case", size=size)
    _draw_scores(context, outcome, scores)
    colours = ["C3" if coordinate in named else "lightgrey" for coordinate in drawn]
    found.barh([box.labels[coordinate] for coordinate in drawn], point[drawn], color=colours)
    found.set(
        xlabel="position in the box (red: named at left)", xlim=(-1, 1), ylim=(len(drawn), -1)
    )
    return figure


def _draw_sequence(
    context: ProbeContext, space: SequenceSpace, point: np.ndarray, scores: dict[str, MeanAndError]
) -> Figure:
    is_push = space.target == "dynamics"
    names = [f"force along {axis}" for axis in "xyz"] if is_push else sensor_names(context)
    size = (5.0, max(3.0, 0.2 * min(len(names), _MOST_DRAWN)))
    figure, (outcome, found) = drawing.panels(2, f"{context.method}: worst case", size=size)
    _draw_scores(context, outcome, scores)
    values = (point * space.bounds).T
    norm = CenteredNorm(halfrange=space.bounds.max())
    image = found.imshow(values, cmap="RdBu_r", norm=norm, aspect="auto", interpolation="nearest")
    figure.colorbar(image, ax=found, label="newtons" if is_push else "error")
    found.set(xlabel="control step")
    if len(names) <= _MOST_DRAWN:
        found.set_yticks(range(len(names)), [name or str(row) for row, name in enumerate(names)])
    return figure


def _rows(context: ProbeContext, scores: dict[str, MeanAndError]) -> list[list[str]]:
    return [["condition", context.measure], *([name, shown(each)] for name, each in scores.items())]


def _spent(context: ProbeContext) -> SearchData:
    return SearchData(simulation_seconds=context.seconds, search_steps=context.steps)


def _over_parameters(context: ProbeContext, settings: WorstCaseOptions) -> Finding:
    box = Box(context, settings.radius)
    point = search_box(context, box, settings.method, settings.budget)
    search = _spent(context)
    search["point"] = dict(zip(box.names, rounded(point).tolist(), strict=True))
    order = suspects(context, box, point)
    partial_cases = {
        f"worst_{count}": box.moving_shifts(only(point, order[:count]))
        for count in range(1, len(order) + 1)
    }
    confirmed = confirm(context, {"worst_case": box.shifts(point), **partial_cases})
    nominal, worst, *partial_scores = confirmed.scores.values()
    named = culprits(box, point, order, partial_scores, nominal, worst)
    scores = {"nominal": nominal}
    for position, culprit in enumerate(named):
        scores[f"{'and ' * bool(position)}{culprit['label']} {culprit['move']}"] = culprit["score"]
    scores[f"the worst case, of all {len(point)} parameters"] = worst
    return Finding(
        data=WorstCaseData(**search, held_out=confirmed.scores, culprits=named),
        rows=_rows(context, scores),
        notes=[culprits_note(named), _CAVEAT],
        draw=lambda: _draw_box(context, box, point, order[: len(named)], scores),
        grid=confirmed.grid,
    )


def _over_sequences(context: ProbeContext, settings: WorstCaseOptions) -> Finding:
    space = SequenceSpace(context, settings)
    point = _search_sequence(context, space)
    search = _spent(context)
    found = {"worst_case": space.shifts(point)}
    if settings.over == "observations" and not context.policy.memory_size:
        found["action_difference_attack"] = [
            WrittenShift(target="observation", mode="adversarial", params={"eps": settings.eps})
        ]
    confirmed = confirm(context, found)
    notes = [_CAVEAT]
    if settings.over == "pushes":
        notes.append(f"The pushes are on {space.params['body']!r}.")
    return Finding(
        data=WorstCaseData(**search, held_out=confirmed.scores),
        rows=_rows(context, confirmed.scores),
        notes=notes,
        draw=lambda: _draw_sequence(context, space, point, confirmed.scores),
        grid=confirmed.grid,
    )


def worst_case(context: ProbeContext, settings: WorstCaseOptions) -> Finding:
    """Search for the most damaging shift within a bound, and confirm it on the held-out seeds."""
    if settings.over == "parameters":
        return _over_parameters(context, settings)
    if context.job.runner.engine is HostedEngine:
        raise InputError(
            f"a sequence of {settings.over} is found by gradients, which the Gymnasium runner "
            "lacks. Use the probe `margin`"
        )
    return _over_sequences(context, settings)
