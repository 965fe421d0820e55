"""H.264 video, streamed to disk a picture at a time."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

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
