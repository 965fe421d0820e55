"""TensorBoard's event files, written without TensorFlow."""

import io
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoardWriter:
    def __init__(self, file: IO[bytes], first_step: int) -> None:
        """Begins an event file. A TensorBoard that is open forgets what it has read from `first_step` on."""
        self._records = RecordWriter(file)
        self._event(file_version="brain.Event:2")
        for _ in range(2):  # it takes the first start that it sees for no restart, and older files hold none
            self._event(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._summary(step, [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])

    def text(self, step: int, tag: str, text: str) -> None:
        as_code = "".join(f"    {line}\n" for line in text.splitlines())  # or TensorBoard would read it as Markdown
        self._for_plugin(step, tag, "text", TensorProto(dtype=types_pb2.DT_STRING, string_val=[as_code.encode()]))

    def image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        image = Summary.Image(height=len(pixels), width=pixels.shape[1], encoded_image_string=png.getvalue())
        self._summary(step, [Summary.Value(tag=tag, image=image)])

    def hparams(self, bindings: Mapping[str, Any]) -> None:
        """Writes this run's row of the HParams table. TensorBoard takes the table's metrics from the scalars."""
        data = HParamsPluginData()
        data.session_start_info.start_time_secs = time.time()
        for name, value in bindings.items():
            if isinstance(value, (int, float)) and not isinstance(value, bool):
                data.session_start_info.hparams[name].number_value = value
            else:
                data.session_start_info.hparams[name].string_value = value if isinstance(value, str) else repr(value)
        nothing = TensorProto(dtype=types_pb2.DT_FLOAT, float_val=[0])
        self._for_plugin(0, "_hparams_/session_start_info", "hparams", nothing, data.SerializeToString())

    def _for_plugin(self, step: int, tag: str, plugin: str, tensor: Any, content: bytes = b"") -> None:
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin, content=content))
        self._summary(step, [Summary.Value(tag=tag, tensor=tensor, metadata=metadata)])

    def _summary(self, step: int, values: Sequence[Any]) -> None:
        self._event(step=step, summary=Summary(value=values))

    def _event(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
