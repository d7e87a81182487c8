"""Writes a figure as a GIF, redrawing only the animated artists for each frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image


class Animation:
    def __init__(self, figure: Figure, animated_artists: Sequence[Artist]) -> None:
        self._figure, self._animated_artists, self._canvas = (
            figure,
            animated_artists,
            FigureCanvasAgg(figure),
        )
        for artist in animated_artists:
            artist.set_animated(True)
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)
        self._frames: list[Image.Image] = []

    def add_frame(self) -> None:
        self._canvas.restore_region(self._background)
        for artist in self._animated_artists:
            self._figure.draw_artist(artist)
        self._frames.append(Image.fromarray(np.array(self._canvas.buffer_rgba())[..., :3]))

    def save(self, path: Path, frame_ms: int, color_count: int) -> None:
        if not self._frames:
            self.add_frame()
        samples = np.vstack(
            [np.asarray(frame) for frame in self._frames[:: -(len(self._frames) // 4 + 1)]]
        )
        palette = Image.fromarray(samples).quantize(color_count, Image.Quantize.FASTOCTREE)
        first, *rest = (
            frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in self._frames
        )
        first.save(path, save_all=True, append_images=rest, duration=frame_ms, loop=0)
