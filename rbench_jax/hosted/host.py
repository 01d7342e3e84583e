"""Where a block's environments live. The compiled program calls a host once for each step."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import gymnasium
import numpy as np

from rbench_jax.callbacks import Callee
from rbench_jax.hosted.process import Column, Lost, WorkerProcess
from rbench_jax.hosted.simulation import Fields, Readings, Simulation, Start
from rbench_jax.hosted.worker import stacked


class Assignment(NamedTuple):
    """An episode for a lane, with the names of what its shifts change."""

    start: Start
    after_reset: tuple[str, ...]
    before_steps: tuple[str, ...]
    action_space: gymnasium.Space


def _changes(shifted: Fields, names: tuple[str, ...], lane: int) -> Fields:
    return {name: np.array(shifted[name][lane]) for name in names} if names else {}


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

    def has_environment(self, lane: int) -> bool:
        """False once it has failed, or was lost."""
        return True

    def reset(self, readings: Fields, model: Fields) -> None:
        """Reset the lanes that were assigned, and read these fields of their models."""
        lanes = list(filter(self.has_environment, self._to_reset))
        self._to_reset = []
        self._to_settle = [lane for lane in lanes if self._assigned[lane].after_reset]
        starts = [self._assigned[lane].start._replace(read=tuple(model)) for lane in lanes]
        for values in readings.values():
            values.fill(0)
        self._fill(readings, "reset", lanes, starts)

    def settle(self, observation: np.ndarray, before: np.ndarray, shifted: Fields) -> None:
        """Edit the lanes that were just reset, and observe them again."""
        lanes = list(filter(self.has_environment, self._to_settle))
        self._to_settle = []
        changes = [_changes(shifted, self._assigned[lane].after_reset, lane) for lane in lanes]
        observation[:] = before
        self._fill({"observation": observation}, "settle", lanes, changes)

    def step(self, readings: Fields, actions: np.ndarray, shifted: Fields) -> None:
        """Step the lanes that have any substeps. One that fails gets a reward of NaN."""
        lanes = list(filter(self.has_environment, shifted["substeps"].nonzero()[0].tolist()))
        changes = [_changes(shifted, self._assigned[lane].before_steps, lane) for lane in lanes]
        space = self._assigned[0].action_space
        typed = actions[lanes].astype(space.dtype).reshape(len(lanes), *space.shape)
        for name, values in readings.items():
            values.fill(np.nan if name == "reward" else 0)
        self._fill(readings, "step", lanes, typed, changes)

    def _fill(self, readings: Fields, method: str, lanes: list[int], *columns: Column) -> None:
        if lanes:
            answer = self._ask(method, lanes, *columns)
            answered = np.array(list(filter(self.has_environment, lanes)), int)
            for name, values in answer.items():
                readings[name][answered] = values

    def _ask(self, method: str, lanes: list[int], *columns: Column) -> Fields:
        """What a method of each lane's `Simulation` gives, for the lanes in which it works."""
        raise NotImplementedError


class LocalHost(Host):
    """One environment in this process, which only its caller's thread ever touches.

    XLA calls back on any of its threads, and a renderer's context belongs to one.
    """

    def __init__(self, simulation: Simulation) -> None:
        super().__init__()
        self.simulation = simulation
        self._program_thread = ThreadPoolExecutor(1)
        self._calls = SimpleQueue[tuple[Callable[[], Readings], Future[Readings]] | None]()

    def run[Result](self, program: Callable[[], Result]) -> Result:
        """Run a program on another thread, and answer its calls on this one."""
        result = self._program_thread.submit(program)
        result.add_done_callback(lambda _: self._calls.put(None))
        answer = None
        try:
            for call, answer in iter(self._calls.get, None):
                answer.set_result(call())
        except BaseException:  # the program must not be left waiting
            if answer:
                answer.cancel()
            for _, answer in iter(self._calls.get, None):
                answer.cancel()
            raise
        return result.result()

    def _ask(self, method: str, lanes: list[int], *columns: Column) -> Fields:
        answer = Future[Readings]()
        arguments = (column[0] for column in columns)
        self._calls.put((partial(getattr(self.simulation, method), *arguments), answer))
        return stacked([answer.result()])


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
        self._independent: dict[bytes, bool] = {}

    def has_environment(self, lane: int) -> bool:
        return lane in self._made

    def are_independent(self, recipe: bytes) -> bool:
        """Whether its environments can share a process. They cannot if the trial itself fails."""
        if recipe not in self._independent:
            self._process = self._process or WorkerProcess(self._timeout)
            self._made[0] = recipe  # the trial takes this lane's place, and any blame
            answer = self._ask("try", [0], [recipe])
            self._made.pop(0, None)
            self.failures.pop(0, None)
            self._independent[recipe] = bool(answer and answer["independent"][0])
        return self._independent[recipe]

    def provide(self, recipes: dict[int, bytes]) -> None:
        """Give these lanes their environments. One of the same recipe is used again."""
        wanted = {
            lane: recipe for lane, recipe in recipes.items() if self._made.get(lane) != recipe
        }
        if wanted:
            self._process = self._process or WorkerProcess(self._timeout)
            self._made |= wanted
            self._ask("make", list(wanted), list(wanted.values()))

    def interrupt(self) -> None:
        """Make any call that another thread has under way fail at once."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        """End the process."""
        if self._process:
            self._process.close()

    def _ask(self, method: str, lanes: list[int], *columns: Column) -> Fields:
        assert self._process, "no lane has an environment"
        try:
            answer, failures = self._process.ask(method, lanes, *columns)
        except Lost as lost:
            self.failures[lost.lane] = str(lost)
            self._process = None
            self._made = {}
            return {}
        self.failures |= failures
        for lane in failures:
            del self._made[lane]
        return answer
