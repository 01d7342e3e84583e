"""An episode's statistics against time, beside the nominal episode's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rbench_jax.metrics.tracker import CONJUNCT
from rbench_jax.playback.trace import Trace
from rbench_jax.reporting import drawing

_SHIFTED_COLOUR = "#c2410c"
_NOMINAL_COLOUR = "#94a3b8"
_SHOWN = (
    CONJUNCT,
    "reward_",
    "object_",
    "ee_pos_z",
    "ee_vel_norm",
    "joint_vel_norm",
    "joint_effort_norm",
)


def _series(trace: Trace) -> dict[str, np.ndarray]:
    """The root's coordinates come first, since a fall is told by them."""
    model = trace.scenario.task.model
    statistics = {name: values for name, values in trace.columns.items() if name.startswith(_SHOWN)}
    if not model.nq:
        actions = np.asarray(trace.motion("action"))
        return {f"action {i}": values for i, values in enumerate(actions.T)} | statistics
    qpos = np.asarray(trace.motion("qpos"))
    root_joints = np.flatnonzero(model.jnt_bodyid == 1)
    coordinates = len(root_joints)
    if 0 < len(root_joints) < model.njnt:
        coordinates = model.jnt_qposadr[root_joints[-1] + 1]
    if coordinates == len(root_joints):
        labels = [model.joint(joint).name for joint in root_joints]
    else:  # a free joint
        labels = ["root x", "root y", "root z"]
    return dict(zip(labels, qpos.T, strict=False)) | statistics


def write_plot(path: Path, traces: Sequence[Trace], title: str) -> None:
    """Draw a shifted trace over its nominal one, with a plot for each statistic."""
    shifted, nominal = traces
    names = list(_series(shifted))
    with drawing.style():
        figure, axes = drawing.panels(len(names), title, per_row=3, size=(3.6, 1.7), sharex=True)
        for trace, colour in ((nominal, _NOMINAL_COLOUR), (shifted, _SHIFTED_COLOUR)):
            series = _series(trace)
            label = f" {trace.title}: {trace.ending}, return {trace.episode_return:.0f}"
            for plot, name in zip(axes, names, strict=True):
                if name in series:
                    (line,) = plot.plot(trace.seconds, series[name], color=colour, linewidth=1)
                    if plot is axes[0]:
                        line.set_label(label)
        for plot, name in zip(axes, names, strict=True):
            plot.axvline(shifted.seconds[-1], color=_SHIFTED_COLOUR, linestyle=":", linewidth=0.8)
            plot.set_title(name, size=9)
            plot.tick_params(labelbottom=True)
        unit = "seconds" if shifted.scenario.task.spec.has_clock else "steps"
        figure.legend(loc="outside lower center", ncols=2, frameon=False, title=f"against {unit}")
        figure.savefig(path)
