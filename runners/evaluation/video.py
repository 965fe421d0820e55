"""H.264 video, streamed to disk a picture at a time."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from envs.protocol import Observation, Transition
from runners.evaluation.play import Spectator
from runners.storage.atomic import atomic


@contextlib.contextmanager
def video_sink(path: Path, pictures_per_second: float, minutes: float) -> Iterator[Callable[[np.ndarray], bool]]:
    """A function that adds a picture, and says whether there is room for more."""
    room = max(1, round(60 * minutes * pictures_per_second))
    # Through a file object: FFmpeg would read a colon in a path as a protocol.
    with atomic(path) as temporary, temporary.open("wb") as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(pictures_per_second).limit_denominator(1000)
        stream = container.add_stream("libx264", rate, options={"preset": "superfast", "crf": "23"})
        stream.pix_fmt = "yuv420p"  # the one that every browser plays
        converter = av.video.reformatter.VideoReformatter()
        added = 0

        def add(picture: np.ndarray) -> bool:
            nonlocal added
            if not added:
                stream.height, stream.width = picture.shape[:2]
            frame = converter.reformat(av.VideoFrame.from_numpy_buffer(picture), stream.width, stream.height, "yuv420p")
            container.mux(stream.encode(frame))
            added += 1
            return added < room

        yield add
        container.mux(stream.encode())


class Film:
    """A spectator whose failure, in the env's drawing or on the disk, ends the video but never the games."""

    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self._minutes = path, minutes
        self.failure: str | None = None
        self._file = contextlib.ExitStack()
        self._camera: Spectator | None = None

    def start(self, pictures_per_second: float, camera: Callable[[Callable[[np.ndarray], bool]], Spectator]) -> None:
        with self.guarded():
            self._camera = camera(self._file.enter_context(video_sink(self.path, pictures_per_second, self._minutes)))

    def look(self) -> None:
        if self._camera:
            with self.guarded():
                self._camera.look()

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None:
        if self._camera:
            with self.guarded():
                self._camera.show(observation, outputs, transition)

    def close(self) -> None:
        with self.guarded():
            self._file.close()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._camera = None
            self.failure = self.failure or f"There is no video: {error}"
            with contextlib.suppress(Exception):
                self._file.__exit__(type(error), error, None)  # which removes the unfinished file
