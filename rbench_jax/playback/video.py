"""Traces side by side as a video, in real time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rbench_jax.playback.env_camera import EnvCamera
from rbench_jax.playback.headless import draws_itself
from rbench_jax.playback.model_camera import ModelCamera
from rbench_jax.playback.trace import Trace

FRAMES_PER_SECOND = 25
_HOLD_SECONDS = 1.0  # on the last pose


class _View:
    """One trace, with its caption. Time only moves forward."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.camera = EnvCamera(trace) if draws_itself(trace.scenario.task) else ModelCamera(trace)
        self.font = ImageFont.load_default(15)
        self._shown_step = -1
        self._shown = np.empty(0)

    def frame(self, time: float) -> np.ndarray:
        seconds = self.camera.seconds
        step = min(int(np.searchsorted(seconds, time)), len(seconds) - 1)
        if step != self._shown_step:
            self._shown_step = step
            self._shown = self._captioned(self.camera.picture(step), step)
        return self._shown

    def _captioned(self, picture: np.ndarray, step: int) -> np.ndarray:
        seconds = self.camera.seconds
        text = f"{self.trace.title}\nstep {step + 1}, {seconds[step]:.2f} s"
        if step == len(seconds) - 1:
            text += f"\n{self.trace.ending}, return {self.trace.episode_return:.1f}"
        image = Image.fromarray(picture)
        ImageDraw.Draw(image).text(
            (8, 6), text, fill="white", font=self.font, stroke_width=2, stroke_fill="black"
        )
        return np.asarray(image)

    def close(self) -> None:
        self.camera.close()


def frames(traces: Sequence[Trace]) -> Iterator[np.ndarray]:
    """Each frame, until a moment after the longest trace has ended."""
    with ExitStack() as stack:
        views = [stack.enter_context(closing(_View(trace))) for trace in traces]
        duration = max(view.camera.seconds[-1] for view in views) + _HOLD_SECONDS
        for time in np.arange(0, duration, 1 / FRAMES_PER_SECOND):
            yield np.hstack([view.frame(time) for view in views])


def write_video(path: Path, traces: Sequence[Trace]) -> None:
    """Write the traces side by side as an MP4 file."""
    with imageio.get_writer(path, fps=FRAMES_PER_SECOND, macro_block_size=2) as video:
        for frame in frames(traces):
            video.append_data(frame)
