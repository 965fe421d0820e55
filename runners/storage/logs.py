"""A run's logs. They only grow, so a checkpoint needs just their lengths to wind them back."""

import csv
import io
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

_CLOCK = ("step", "frames", "seconds")
SCORE_COLUMNS = ("episodes", "mean_score", "std_score", "mean_q", "predicted_q", "discounted_return", "capped")
COLUMNS = {
    "episodes.csv": (*_CLOCK, "score", "length_steps"),
    "evaluations.csv": (*_CLOCK, *SCORE_COLUMNS),
    "levels.csv": (*_CLOCK, "level", "episodes", "mean_score", "std_score"),
}
_METRICS, _EVENTS = "metrics.jsonl", "tensorboard/events.out.tfevents."


def csv_line(values: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(values)
    return line.getvalue().encode()


class Logs:
    def __init__(self, folder: Path, lengths: Mapping[str, int]) -> None:
        """Cuts every log back to `lengths`, then opens them for appending."""
        self._folder = folder
        (folder / "tensorboard").mkdir(exist_ok=True)
        for path in self._paths():
            length = min(path.stat().st_size, lengths.get(path.relative_to(folder).as_posix(), 0))
            if length:
                os.truncate(path, length)
            else:
                path.unlink()
        self._files: dict[str, IO[bytes]] = {}
        for name in ("episodes.csv", "evaluations.csv", _METRICS):
            self._file(name)
        # A new file for each launch: a TensorBoard that is open has already read past the cut in the old one.
        self._events = RecordWriter(self._file(f"{_EVENTS}{time.time():.6f}"))
        self._event(file_version="brain.Event:2")

    def row(self, name: str, row: Mapping[str, Any]) -> None:
        self._file(name).write(csv_line(row[column] for column in COLUMNS[name]))

    def metrics(self, row: Mapping[str, float]) -> None:
        self._file(_METRICS).write(json.dumps(row).encode() + b"\n")
        self.scalars(int(row["step"]), "train", row)

    def scalars(self, step: int, group: str, row: Mapping[str, Any]) -> None:
        shown = {name: value for name, value in row.items() if name not in _CLOCK and value is not None}
        self._summary(step, [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in shown.items()])

    def text(self, step: int, tag: str, text: str) -> None:
        as_code = "".join(f"    {line}\n" for line in text.splitlines())  # or TensorBoard would read it as Markdown
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        self._summary(step, [Summary.Value(tag=tag, tensor=make_tensor_proto(as_code), metadata=metadata)])

    def image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        image = Summary.Image(height=len(pixels), width=pixels.shape[1], encoded_image_string=png.getvalue())
        self._summary(step, [Summary.Value(tag=tag, image=image)])

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def lengths(self) -> dict[str, int]:
        """Of what is safely on disk."""
        self.flush()
        for file in self._files.values():
            os.fsync(file.fileno())
        return {path.relative_to(self._folder).as_posix(): path.stat().st_size for path in self._paths()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _paths(self) -> list[Path]:
        return [path for pattern in (*COLUMNS, _METRICS, f"{_EVENTS}*") for path in self._folder.glob(pattern)]

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            file = self._files[name] = (self._folder / name).open("ab")
            if name in COLUMNS and not file.tell():
                file.write(csv_line(COLUMNS[name]))
        return self._files[name]

    def _summary(self, step: int, values: Sequence[Any]) -> None:
        self._event(step=step, summary=Summary(value=values))

    def _event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
