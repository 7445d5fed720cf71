"""The files that `features` writes. None of them needs all its vectors in memory."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

import numpy as np
from jaxtyping import Float

from bert_jax.errors import InputError
from bert_jax.storage import files

JSON_SUFFIXES = (".jsonl", ".json")


class LineFeatures(NamedTuple):
    names: list[str]
    vectors: Float[np.ndarray, "names layers h"]


# A writer takes the file, the lines, the layers' numbers and the size of a vector.
Writer = Callable[[IO[bytes], Iterable[LineFeatures], list[int], int], object]


def writer_for(path: files.Path, per: str) -> Writer:
    if path.suffix in JSON_SUFFIXES:
        return _write_json_lines
    if path.suffix == ".npz":
        return _write_archive
    if path.suffix == ".npy" and per == "sentence":
        return _write_array
    if path.suffix == ".npy":
        raise InputError(
            f"--output: use .npz for --per={per}; it also holds where each line starts."
        )
    raise InputError(f"--output: {path} must end in .npy, .npz or .jsonl.")


def _write_json_lines(
    file: IO[bytes], lines: Iterable[LineFeatures], layers: list[int], width: int
) -> None:
    """Writes the layout of Google's extract_features.py."""
    for index, line in enumerate(lines):
        features = [
            {
                "token": name,
                "layers": [{"index": i, "values": v} for i, v in zip(layers, values, strict=True)],
            }
            for name, values in zip(
                line.names, line.vectors.astype(float).round(6).tolist(), strict=True
            )
        ]
        file.write(json.dumps({"linex_index": index, "features": features}).encode() + b"\n")


def _write_array(
    file: IO[bytes], lines: Iterable[LineFeatures], layers: list[int], width: int
) -> list[int]:
    """Writes one matrix with the layers side by side, and returns the first row of each line."""
    starts = [0]
    # The header comes first and holds the number of rows, so the rows wait on disk.
    with tempfile.TemporaryFile() as rows:
        for line in lines:
            rows.write(line.vectors.astype("<f4").tobytes())
            starts.append(starts[-1] + len(line.names))
        shape = (starts[-1], len(layers) * width)
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        rows.seek(0)
        shutil.copyfileobj(rows, file)
    return starts


def _write_archive(
    file: IO[bytes], lines: Iterable[LineFeatures], layers: list[int], width: int
) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            starts = _write_array(member, lines, layers, width)
        for name, values in (("starts", starts), ("layers", layers)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(values))
