"""TensorBoard's event files."""

import os
import pathlib
import sys
import time
from collections.abc import Mapping

# tensorboardX imports PyTorch if it can, which takes seconds and is of no use here.
_hide_torch = "torch" not in sys.modules
if _hide_torch:
    sys.modules["torch"] = None  # type: ignore[assignment]
try:
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
finally:
    if _hide_torch:
        del sys.modules["torch"]


class EventFile:
    def __init__(self, folder: pathlib.Path, first_step: int) -> None:
        self._writer = EventsWriter(os.fspath(folder / "events"), f".{time.time_ns()}")
        # TensorBoard's own way to forget what earlier files have from this step on.
        restart = SessionLog(status=SessionLog.START)
        self._writer.write_event(Event(wall_time=time.time(), step=first_step, session_log=restart))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in scalars.items()])
        self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
