"""`metrics.jsonl` and TensorBoard events.

Both are written to a local folder. Objects cannot be appended to, so for a workdir in a bucket
that folder is a temporary one whose files are uploaded whole as they change.
"""

import concurrent.futures
import json
import logging
import pathlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import Any

from bert_jax.errors import InputError
from bert_jax.storage import files

log = logging.getLogger(__name__)

METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"
_UPLOAD_SECONDS = 30


def read_metrics(workdir: files.Path) -> list[dict[str, Any]]:
    path = workdir / METRICS
    # What follows the last newline is a row that a killed run was writing.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(json.loads(line))
        except ValueError:
            raise InputError(f"{path}:{number}: not valid JSON. Mend or delete the line.") from None
    return rows


def write_metrics(workdir: files.Path, rows: Iterable[dict[str, Any]]) -> None:
    files.write_bytes(workdir / METRICS, b"".join(map(_line, rows)))


class MetricsWriter:
    """Appends rows to those in the workdir, from `first_step` on."""

    def __init__(self, workdir: files.Path, first_step: int) -> None:
        self._bucket = workdir if files.is_remote(workdir) else None
        self._folder = pathlib.Path(tempfile.mkdtemp() if self._bucket else workdir)
        self.tensorboard = self._folder / TENSORBOARD
        self.tensorboard.mkdir(exist_ok=True)
        if self._bucket:
            write_metrics(files.Path(self._folder), read_metrics(workdir))
        self._events = _summary_writer(self.tensorboard, first_step)
        self._uploader = concurrent.futures.ThreadPoolExecutor(1)
        self._uploaded: dict[pathlib.Path, int] = {}
        self._next_upload = 0.0

    def write(self, row: dict[str, Any]) -> None:
        with (self._folder / METRICS).open("ab") as file:
            file.write(_line(row))
        for name, value in row.items():
            if value is not None and name != "step":
                self._events.add_scalar(name, value, row["step"])
        if time.monotonic() > self._next_upload:
            self._next_upload = time.monotonic() + _UPLOAD_SECONDS
            self._uploader.submit(self._upload)

    def sync(self) -> None:
        """Returns once every row so far is in the workdir."""
        self._events.flush()
        self._uploader.submit(self._upload).result()

    def close(self) -> None:
        self._events.close()
        self.sync()
        self._uploader.shutdown()
        if self._bucket:
            shutil.rmtree(self._folder)

    def _upload(self) -> None:
        if self._bucket is None:
            return
        try:
            for path in filter(pathlib.Path.is_file, self._folder.rglob("*")):
                if self._uploaded.get(path) != (size := path.stat().st_size):
                    files.write_bytes(
                        self._bucket / path.relative_to(self._folder), path.read_bytes()
                    )
                    self._uploaded[path] = size
        except Exception as error:  # Not worth the run; the next upload makes up for it.
            log.warning("Could not upload the metrics to %s: %s", self._bucket, error)


def _summary_writer(folder: pathlib.Path, first_step: int) -> Any:
    """TensorBoard will forget what earlier files have from `first_step` on."""
    # tensorboardX imports PyTorch if it can, which takes seconds and is of no use here.
    hides_torch = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        from tensorboardX import SummaryWriter
    finally:
        if hides_torch:
            del sys.modules["torch"]
    suffix = f".{time.time_ns()}"  # Two starts within a second must not share a file.
    # Its thread dies if the disk fills. Neither the run nor its exit may then wait on the queue.
    writer = SummaryWriter(
        str(folder), purge_step=first_step, max_queue=0, flush_secs=5, filename_suffix=suffix
    )
    writer.file_writer.event_writer._event_queue.cancel_join_thread()
    return writer


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"
