"""An episode's statistics against time, beside the nominal episode's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rbench_jax.metrics.tracker import CONJUNCT
from rbench_jax.playback.rerun import Trace
from rbench_jax.reporting import drawing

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
    model, qpos = trace.scenario.task.model, np.asarray(trace.motion("qpos"))
    root = np.flatnonzero(model.jnt_bodyid == 1)
    count = model.jnt_qposadr[root[-1] + 1] if 0 < len(root) < model.njnt else len(root)
    labels = (
        [model.joint(joint).name for joint in root]
        if count == len(root)
        else ["root x", "root y", "root z"]
    )
    return dict(zip(labels, qpos.T, strict=False)) | {
        name: values for name, values in trace.columns.items() if name.startswith(_SHOWN)
    }


def write_plot(path: Path, traces: Sequence[Trace], title: str) -> None:
    series = [_series(trace) for trace in traces]
    with drawing.style():
        figure, axes = drawing.panels(
            len(series[0]), title, per_row=3, size=(3.6, 1.7), sharex=True
        )
        for plot, name in zip(axes, series[0], strict=True):
            for trace, own, colour in reversed(
                list(zip(traces, series, ("#c2410c", "#94a3b8"), strict=True))
            ):
                if name in own:
                    label = f" {trace.title}: {trace.ending}, return {trace.episode_return:.0f}"
                    plot.plot(
                        trace.seconds,
                        own[name],
                        color=colour,
                        linewidth=1,
                        label=label if plot is axes[0] else None,
                    )
            plot.axvline(traces[0].seconds[-1], color="#c2410c", linestyle=":", linewidth=0.8)
            plot.set_title(name, size=9)
            plot.tick_params(labelbottom=True)
        figure.legend(loc="outside lower center", ncols=2, frameon=False, title="against seconds")
        figure.savefig(path)
