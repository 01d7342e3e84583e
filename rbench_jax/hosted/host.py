"""Where a block's environments live. The compiled program calls a host once for each step."""

from typing import NamedTuple

import numpy as np

from rbench_jax.callbacks import Callee
from rbench_jax.hosted.process import Lost, WorkerProcess
from rbench_jax.hosted.simulation import Fields, Simulation, Start
from rbench_jax.hosted.worker import Orders, stacked


class Assignment(NamedTuple):
    """An episode for a lane, with the names of what its shifts change."""

    start: Start
    after_reset: tuple[str, ...]
    before_steps: tuple[str, ...]


def _of_lane(shifted: Fields, names: tuple[str, ...], lane: int) -> Fields:
    return {name: np.array(shifted[name][lane]) for name in names}


class Host(Callee):
    """`reset`, `settle` and `step` are the program's callbacks. Arrays have their lanes first."""

    def __init__(self) -> None:
        super().__init__()
        self._assigned: dict[int, Assignment] = {}
        self._to_reset: list[int] = []
        self._to_settle: list[int] = []

    def assign(self, lane: int, assignment: Assignment) -> None:
        """The lane starts this episode when the program next resets."""
        self._assigned[lane] = assignment
        self._to_reset.append(lane)

    def reset(self, readings: Fields, model: Fields) -> None:
        """Reset the lanes that were assigned, and read the fields of their models."""
        lanes = self._to_reset
        self._to_reset = []
        self._to_settle = [lane for lane in lanes if self._assigned[lane].after_reset]
        starts = {lane: self._assigned[lane].start._replace(read=tuple(model)) for lane in lanes}
        for values in readings.values():
            values.fill(0)
        self._fill(readings, "reset", {lane: (start,) for lane, start in starts.items()})

    def settle(self, observation: np.ndarray, before: np.ndarray, shifted: Fields) -> None:
        """Edit the lanes that were just reset, and observe them again."""
        orders: Orders = {
            lane: (_of_lane(shifted, self._assigned[lane].after_reset, lane),)
            for lane in self._to_settle
        }
        self._to_settle = []
        observation[:] = before
        self._fill({"observation": observation}, "settle", orders)

    def step(self, readings: Fields, actions: np.ndarray, shifted: Fields) -> None:
        """Step the lanes that have any substeps. One that fails gets a reward of NaN."""
        orders: Orders = {
            lane: (
                actions[lane].tolist(),
                _of_lane(shifted, self._assigned[lane].before_steps, lane),
            )
            for lane in np.flatnonzero(shifted["substeps"]).tolist()
        }
        for name, values in readings.items():
            values.fill(np.nan if name == "reward" else 0)
        self._fill(readings, "step", orders)

    def _fill(self, readings: Fields, method: str, orders: Orders) -> None:
        lanes, answer = self._ask(method, orders) if orders else ([], {})
        for name, values in answer.items():
            readings[name][lanes] = values

    def _ask(self, method: str, orders: Orders) -> tuple[list[int], Fields]:
        """Call a method of each lane's `Simulation`. Gives those that answered, and the answers."""
        raise NotImplementedError


class LocalHost(Host):
    """One environment in this process. What it raises reaches the caller."""

    def __init__(self, simulation: Simulation) -> None:
        super().__init__()
        self.simulation = simulation

    def _ask(self, method: str, orders: Orders) -> tuple[list[int], Fields]:
        return [0], stacked([getattr(self.simulation, method)(*orders[0])])


class WorkerHost(Host):
    """Environments in a process of their own, which is replaced if one of them hangs or ends it."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        #: By lane, what its environment did wrong.
        self.failures: dict[int, str] = {}
        self._timeout = timeout
        self._process: WorkerProcess | None = WorkerProcess(timeout)
        #: The recipe of each lane that has an environment.
        self._made: dict[int, bytes] = {}

    def has_environment(self, lane: int) -> bool:
        """False once it has failed, or was lost with the process."""
        return lane in self._made

    def provide(self, recipes: dict[int, bytes]) -> None:
        """Give these lanes their environments. One of the same recipe is used again."""
        wanted = {
            lane: recipe for lane, recipe in recipes.items() if self._made.get(lane) != recipe
        }
        if wanted:
            self._process = self._process or WorkerProcess(self._timeout)
            self._made |= wanted
            self._ask("make", {lane: (recipe,) for lane, recipe in wanted.items()})

    def interrupt(self) -> None:
        """Make any call that another thread has under way fail at once."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        """End the process."""
        if self._process:
            self._process.close()

    def _ask(self, method: str, orders: Orders) -> tuple[list[int], Fields]:
        orders = {lane: order for lane, order in orders.items() if lane in self._made}
        if not (orders and self._process):
            return [], {}
        try:
            answer, failures = self._process.ask(method, orders)
        except Lost as lost:
            self.failures[lost.lane] = str(lost)
            self._process = None
            self._made = {}
            return [], {}
        self.failures |= failures
        for lane in failures:
            del self._made[lane]
        return [lane for lane in orders if lane not in failures], answer
