"""`prepare` on one Parquet file and one .jsonl.zst, against the bare tokenizer on the same text.

The text is Wikipedia's articles, once and then ten times, each copy with a first word of its own.

python -m benchmarks.prepare_formats DATA
"""

import json
import pathlib
import sys
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.cpu_races import BASE, OURS, Setting
from benchmarks.table import print_table
from benchmarks.timing import EXIT, SCRATCH, time_program
from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.data.prepare.layouts import read_passages
from bert_jax.storage import files


def articles(folder: pathlib.Path) -> list[str]:
    found: list[list[str]] = []
    for path in sorted(folder.rglob("*.bz2")):
        for passage in read_passages(files.Path(path), "wikiextractor", "utf-8"):
            found.append([]) if passage.opens_document else found[-1].append(passage.text)
    return ["\n".join(paragraphs) for paragraphs in found]


def write(path: pathlib.Path, texts: list[str]) -> None:
    if path.suffix == ".parquet":
        return pq.write_table(pa.table({"text": texts}), path, row_group_size=100)
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        for text in texts:
            file.write(json.dumps({"text": text}).encode() + b"\n")


def main(data: pathlib.Path) -> None:
    peer = Setting(data, data, sys.executable).peer("bare_tokenizers", BASE, data / "wikipedia")
    seconds_to, texts, rows = time_program(peer, 2).seconds_to, articles(data / "wikipedia"), []
    bare = seconds_to[2] - seconds_to[1]
    with tempfile.TemporaryDirectory() as scratch:
        (vocab := pathlib.Path(scratch, "vocab.txt")).write_text(
            "\n".join(open_tokenizer(BASE).vocab)
        )
        for name, copies in ((name, n) for name in ("a.parquet", "a.jsonl.zst") for n in (1, 10)):
            write(path := vocab.with_name(name), [f"{n} {t}" for n in range(copies) for t in texts])
            flags = [f"--input={path}", f"--tokenizer={vocab}", f"--output={SCRATCH}", "--dedupe"]
            timing = time_program([*OURS, "prepare", *flags])
            result, seconds = json.loads(timing.printed[-1]), timing.seconds_to[EXIT]
            rows.append(
                {
                    "input": name[1:],
                    "documents": f"{result['documents']:,}",
                    "tokens/s": f"{result['tokens'] / seconds:,.0f}",
                    "of the bare tokenizer": f"{copies * bare / seconds:.0%}",
                    "peak GB": f"{timing.peak_bytes / 1e9:.2f}",
                }
            )
    print_table(rows)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
