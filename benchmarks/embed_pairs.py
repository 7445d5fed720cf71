"""Draws pairs that belong together from public training sets, for `finetune:embed`.

python -m benchmarks.embed_pairs DATA pairs.jsonl
"""

import json
import pathlib
import sys
from collections.abc import Iterator


def pairs(data: pathlib.Path) -> Iterator[tuple[str, str]]:
    """STS-B's close pairs, MRPC's paraphrases, and RTE's entailments."""
    for row in _rows(data / "glue/STS-B/train.tsv"):
        if float(row[9]) >= 3.5:
            yield row[7], row[8]
    for row in _rows(data / "glue/MRPC/train.tsv"):
        if row[0] == "1":
            yield row[3], row[4]
    for row in _rows(data / "glue/RTE/train.tsv"):
        if row[3] == "entailment":
            yield row[2], row[1]


def _rows(path: pathlib.Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text("utf-8").rstrip("\n").split("\n")[1:]]


if __name__ == "__main__":
    lines = (json.dumps({"anchor": a, "positive": b}) for a, b in pairs(pathlib.Path(sys.argv[1])))
    pathlib.Path(sys.argv[2]).write_text("\n".join(lines))
