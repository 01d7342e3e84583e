"""Edits of the model. They take NumPy as well as JAX, so that a grid is checked uncompiled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from jax import Array
from pydantic import JsonValue

from rbench_jax.errors import InputError
from rbench_jax.files.schema import NonNegative, Number, Positive, Text, require_order
from rbench_jax.shifts import actuators, parameters
from rbench_jax.shifts.schedule import Schedule
from rbench_jax.shifts.selection import Index
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.spec import MODEL_OR_WORLD, Need, NumpyOrJax

if TYPE_CHECKING:
    from mujoco import MjModel

_NO_DRAW = Draw()


def _amount(values: Mapping[str, NumpyOrJax], draw: NumpyOrJax) -> NumpyOrJax:
    """offset + spread x draw, or the exponential of that."""
    xp = draw.__array_namespace__()
    amount = values["offset"] + values["spread"] * draw
    return xp.where(values["logarithmic"] > 0, xp.exp(amount * values["logarithmic"]), amount)


def edited(
    field: NumpyOrJax, values: Mapping[str, NumpyOrJax], k: NumpyOrJax, draw: NumpyOrJax
) -> NumpyOrJax:
    """On the selected entries: kept x field + base + k x slope x (amount - pivot).

    Only a translation keeps the field as it stands. Any other edit owes nothing to earlier ones.
    """
    xp = field.__array_namespace__()
    amount = _amount(values, draw) - values["pivot"]
    changed = values["kept"] * field + values["base"] + k * values["slope"] * amount
    return xp.where(values["selected"] > 0, changed, field)


def edit(field: Array, now: StageInputs) -> Array:
    """The stage of every edit. It has one draw at most, so the sum is that draw or zero."""
    return edited(field, now.values, now.k, now.episode_draw.sum() + now.step_draw.sum())


def _refuse_geared_servos(model: MjModel, selected: np.ndarray) -> None:
    # An actuator can have several outputs, each with its own gear.
    servos = np.repeat(actuators.servos(model), model.actuator_outnum)
    if selected[servos].any():
        raise InputError(
            "on a servo, actuator_gear divides the angle that it aims at. "
            "For a weaker or stronger motor, use 'param: motor_strength'"
        )


class Edit(Mode):
    """The base of the modes that edit the entries `index` of the model's parameter `param`."""

    needs: ClassVar[tuple[Need, ...]] = (MODEL_OR_WORLD,)
    param: Text
    index: Index | None = None

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        if self.param == "body_com" and not isinstance(self, Translate):
            raise InputError("body_com is moved, not scaled or set. Use mode 'translate'")
        if schedule and schedule.type != "constant" and self.param == parameters.START:
            raise InputError(f"{self.param} acts only at the reset. Remove the schedule")
        if schedule and "start" not in schedule.model_fields_set:
            raise InputError(
                "a model edit needs 'start', its first intensity. To begin at the nominal model, "
                "give 'start: 0' for a translation or 'operation: set', and otherwise 'start: 1' "
                "with the factor to reach as 'end'",
                "schedule",
            )

    def _effect(
        self, context: Context, draw: Draw = _NO_DRAW, **terms: float | np.ndarray
    ) -> Effect:
        """`terms` are the values that `edited` reads. By default, amount x the nominal value."""
        field = parameters.find(self.param, context.model).field
        if self.param == "engine_power" and terms.keys() & {"base", "slope"}:
            raise InputError(
                "engine_power scales both engines by one factor. "
                "To give a value, use main_engine_power or side_engine_power"
            )
        nominal = parameters.nominal(context.model, field)
        selected = self._selected(context)
        defaults = {"offset": 1, "spread": 0, "logarithmic": 0, "pivot": 0, "kept": 0, "base": 0}
        given = {**defaults, "slope": nominal, "selected": selected, **terms}
        values = {name: np.asarray(value) for name, value in given.items()}
        for name in ("base", "slope"):
            values[name] = np.broadcast_to(values[name], nominal.shape)
        redrawn = context.schedule is not None
        stage = Stage(
            "start" if field == parameters.START else "model",
            edit,
            key=field,
            episode_draw=_NO_DRAW if redrawn else draw,
            step_draw=draw if redrawn else _NO_DRAW,
            draws_at_reset=redrawn,
        )
        reach = selected & ((values["base"] != 0) | (values["slope"] != 0))

        def drawn(draw: np.ndarray) -> dict[str, JsonValue]:
            amount = _amount(values, draw[..., 0])
            return {"param": np.full(amount.shape, self.param).tolist(), "value": amount.tolist()}

        return Effect(stage, values, reach=reach if stage.signal == "model" else None, drawn=drawn)

    def _selected(self, context: Context) -> np.ndarray:
        if self.index is None and not context.stored:
            parameters.require_default_index(context.model, self.param)
        is_gain = self.param == "actuator_gear" and actuators.has_mocap_gain(context.model)
        if is_gain and self.index not in (None, "all"):
            raise InputError(
                f"{context.spec.env_id} has no motors, so actuator_gear is the one gain of its "
                "whole action. Give 'index: all'"
            )
        selected = parameters.selected(context.model, self.param, self.index)
        if self.param == "actuator_gear" and not (context.stored or context.spec.gears_servos):
            _refuse_geared_servos(context.model, selected)
        return selected

    def _spread(self, context: Context, key: str, given: float | tuple[float, ...]) -> np.ndarray:
        """Lay one number, or one per selected component, over the field."""
        selected = self._selected(context)
        width = int(selected.sum(axis=-1).max())
        if np.size(given) not in (1, width):
            raise InputError(
                f"{key!r} has {np.size(given)} values, but {self.param!r} takes {width} here"
            )
        spread = np.zeros(selected.shape)
        spread[selected] = np.resize(given, selected.sum())
        return spread


class Scale(Edit):
    """nominal x factor x k."""

    tunable: ClassVar[dict[str, str]] = {"factor": "offset"}
    factor: Number = 1.0

    def bind(self, context: Context) -> Effect:
        return self._effect(context, offset=self.factor)


class Set(Edit):
    """The given value."""

    tunable: ClassVar[dict[str, str]] = {"value": "base"}
    takes_schedule: ClassVar[bool] = False
    value: Number | tuple[Number, ...]

    def bind(self, context: Context) -> Effect:
        return self._effect(context, base=self._spread(context, "value", self.value), slope=0)


class Translate(Edit):
    """The value after earlier edits, plus k offset."""

    tunable: ClassVar[dict[str, str]] = {"offset": "slope"}
    offset: Number | tuple[Number, ...]

    def bind(self, context: Context) -> Effect:
        return self._effect(context, kept=1, slope=self._spread(context, "offset", self.offset))


class _Random(Edit):
    operation: Literal["scale", "set"] = "scale"
    nominal: Number | None = None

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        super().refuse_unmeant(schedule)
        if self.operation == "scale":
            self._refuse_unread({"nominal"}, "with 'operation: scale', the default")
            return
        needed = type(self).model_fields.keys() - _Random.model_fields.keys()
        missing = needed - self.model_fields_set
        if missing:
            raise InputError(
                f"'operation: set' needs {min(missing)!r}, whose default is a factor and not "
                f"a value of {self.param}. Give it"
            )

    def _drawn(self, context: Context, draw: Draw, **terms: float) -> Effect:
        if self.operation == "scale":
            return self._effect(context, draw, **terms)
        if self.nominal is None and context.schedule is not None:
            raise InputError("'operation: set' with a schedule needs 'nominal', the value at k = 0")
        pivot = self.nominal or 0.0
        effect = self._effect(context, draw, base=pivot, slope=1, pivot=pivot, **terms)
        if self.nominal is None or context.schedule:
            return effect
        return replace(effect, caveat="has no schedule, so it sets the draw whatever 'nominal' is")


class Gauss(_Random):
    """nominal x normal(mu, sigma) x k, drawn per episode; `operation: set` uses the draw."""

    tunable: ClassVar[dict[str, str]] = {"mu": "offset", "sigma": "spread"}
    mu: Number = 1.0
    sigma: NonNegative = 0.1

    def bind(self, context: Context) -> Effect:
        return self._drawn(context, Draw("normal", 1), offset=self.mu, spread=self.sigma)


class Uniform(_Random):
    """The same, with uniform(low, high)."""

    low: Number = 0.8
    high: Number = 1.2

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        return self._drawn(
            context, Draw("uniform", 1), offset=self.low, spread=self.high - self.low
        )


class LogUniform(_Random):
    """The same, with exp(uniform(ln low, ln high))."""

    low: Positive = 0.8
    high: Positive = 1.2

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        return self._drawn(
            context,
            Draw("uniform", 1),
            offset=np.log(self.low),
            spread=np.log(self.high / self.low),
            logarithmic=1,
        )
