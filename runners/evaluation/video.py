"""H.264 video, streamed to disk a picture at a time."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from envs.protocol import Observation, Transition
from runners.evaluation.play import StepObserver
from runners.storage.atomic import atomic


@contextlib.contextmanager
def video_sink(path: Path, pictures_per_second: float, minutes: float) -> Iterator[Callable[[np.ndarray], bool]]:
    """Yields a function that adds a picture to the video, and returns whether `minutes` leaves room for more."""
    max_pictures = max(1, round(60 * minutes * pictures_per_second))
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
            return added < max_pictures

        yield add
        container.mux(stream.encode())


class VideoRecorder:
    """A StepObserver that writes a video. A failure to draw or write ends the video, but never the episodes."""

    def __init__(self, path: Path, minutes: float) -> None:
        self.path = path
        self._minutes = minutes
        self.failure: str | None = None
        self._file = contextlib.ExitStack()
        self._camera: StepObserver | None = None

    def start(
        self, pictures_per_second: float, make_camera: Callable[[Callable[[np.ndarray], bool]], StepObserver]
    ) -> None:
        """Opens the file. `make_camera` gets the function that adds a picture to it."""
        with self.guarded():
            self._camera = make_camera(
                self._file.enter_context(video_sink(self.path, pictures_per_second, self._minutes))
            )

    def capture(self) -> None:
        if self._camera:
            with self.guarded():
                self._camera.capture()

    def show(self, observation: Observation, outputs: np.ndarray, transition: Transition) -> None:
        if self._camera:
            with self.guarded():
                self._camera.show(observation, outputs, transition)

    def close(self) -> None:
        with self.guarded():
            self._file.close()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns an error in the block into `failure`, and gives the video up."""
        try:
            yield
        except Exception as error:
            self._camera = None
            self.failure = self.failure or f"There is no video: {error}"
            with contextlib.suppress(Exception):
                self._file.__exit__(type(error), error, None)  # which removes the unfinished file
