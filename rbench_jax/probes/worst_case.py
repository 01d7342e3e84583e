"""The most damaging point in a box of parameters, or sequence of observation errors or pushes."""

from typing import NotRequired, TypedDict

import chex
import mujoco
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import WorstCaseOptions
from rbench_jax.probes.box import Box, rounded
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.probes.descent import GRADIENT_COST, RESTARTS, SEEDS, Space, descend
from rbench_jax.probes.estimate import MeanAndError, shown
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.probes.growth import walk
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


class SearchData(TypedDict):
    """What the search cost, and where it ended."""

    simulation_seconds: float
    search_steps: int
    #: By parameter, from -1 to 1. A sequence is in the grid file instead.
    point: NotRequired[dict[str, float]]


class WorstCaseData(SearchData):
    """This probe's part of its JSON file."""

    held_out: dict[str, MeanAndError]


class SequenceSpace:
    """Repeating sequences of pushes or observation errors, as steps x entries from -1 to 1."""

    def __init__(self, context: ProbeContext, settings: WorstCaseOptions) -> None:
        task = context.task
        self.params: dict[str, object] = {}
        if settings.over == "pushes":
            root = robot_root(task.model)
            slides = task.model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE
            slides_along_y = task.model.jnt_axis[slides, 1].any()
            planar = not slides_along_y and len(task.travelling) == 1
            self.target = "dynamics"
            self.bounds = settings.force * np.array([1.0, 0.0 if planar else 1.0, 0.0])
            self.params["body"] = task.model.body(root).name or str(root)
        else:
            self.target = "observation"
            self.bounds = np.full(len(task.shifted_columns), settings.eps)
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


def _draw(
    context: ProbeContext,
    space: Box | SequenceSpace,
    point: np.ndarray,
    confirmed: dict[str, MeanAndError],
) -> Figure:
    size = (4.6, max(3.0, 0.18 * point.shape[-1]))
    figure, (found, scores) = drawing.panels(2, f"{context.method}: worst case", size=size)
    if isinstance(space, Box):
        found.barh(space.names, point)
        found.set(xlabel="position in the box", xlim=(-1, 1), ylim=(len(point), -1))
    else:
        values = (point * space.bounds).T
        image = found.imshow(values, cmap="RdBu_r", aspect="auto", interpolation="nearest")
        figure.colorbar(image, ax=found)
        found.set(xlabel="control step", ylabel="entry")
    means = np.array([estimate["mean"] for estimate in confirmed.values()], float)
    errors = np.array([estimate["standard_error"] for estimate in confirmed.values()], float)
    scores.bar(list(confirmed), means, yerr=errors)
    scores.set(ylabel=f"{context.measure} on fresh seeds")
    return figure


def worst_case(context: ProbeContext, settings: WorstCaseOptions) -> Finding:
    """Search for the most damaging shift within a bound, and confirm it on the held-out seeds."""
    space: Box | SequenceSpace
    if settings.over == "parameters":
        space = Box(context, settings.radius)
        point = search_box(context, space, settings.method, settings.budget)
    else:
        space = SequenceSpace(context, settings)
        point = _search_sequence(context, space)
    search = SearchData(simulation_seconds=context.seconds, search_steps=context.steps)

    found = {"worst_case": space.shifts(point)}
    if settings.over == "observations" and not context.policy.memory_size:
        found["action_difference_attack"] = [
            WrittenShift(target="observation", mode="adversarial", params={"eps": settings.eps})
        ]
    confirmed = confirm(context, found)
    notes = [
        "Scores are on seeds that the search never saw, ± standard error. "
        "A search finds a bad case; a worse one may exist."
    ]
    if isinstance(space, Box):
        search["point"] = dict(zip(space.names, rounded(point).tolist(), strict=True))
        listed = ", ".join(f"{name} {value:+.2f}" for name, value in search["point"].items())
        notes.append(f"In the box, from -1 to 1: {listed}")
    elif settings.over == "pushes":
        notes.append(f"The pushes are on {space.params['body']!r}.")
    rows = [[name, shown(estimate)] for name, estimate in confirmed.scores.items()]
    return Finding(
        data=WorstCaseData(**search, held_out=confirmed.scores),
        rows=[["condition", context.measure], *rows],
        notes=notes,
        draw=lambda: _draw(context, space, point, confirmed.scores),
        grid=confirmed.grid,
    )
