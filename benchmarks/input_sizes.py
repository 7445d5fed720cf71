"""Time and peak memory of each reader on an awkward file, and on one of ten times the size.

The time to start, which a file of one unit takes too, is left out.

python -m benchmarks.input_sizes [NAME...]
"""

import io
import json
import pathlib
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from benchmarks.timing import EXIT, SCRATCH, time_program
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS

SENTENCE = "The owl hunts near the river. "
VOCABULARY = [*SPECIAL_TOKENS, "the", "owl", "hunts", "near", "river", "."]
# All that `finetune` does with a file before it compiles.
READ_AS_TASK = """
import sys
from bert_jax.checkpoints.sources import open_tokenizer
from bert_jax.config.files import load_config
from bert_jax.tasks.finetuning import Finetuning
task, file, vocab = sys.argv[1:]
keys = {"data.train": file, "data.dev": file, "model.num_segments": "2"}
config = load_config(f"finetune:{task}", keys)
print("Step 1", flush=True)
Finetuning(config, open_tokenizer(vocab), row_multiple=1)
print("Step 2", flush=True)
"""
# The reader alone, as `predict` uses it.
STREAM = """
import sys
from bert_jax.config import checked
from bert_jax.inference.task_files import RECORDS_AT_ONCE
from bert_jax.tasks.supervised.base import find_task
kind, config = find_task(sys.argv[1]), checked({"task": sys.argv[1]})
print("Step 1", flush=True)
sum(map(len, kind.stream(kind.layout.find(sys.argv[2], "test"), config, RECORDS_AT_ONCE)))
print("Step 2", flush=True)
"""


class Case(NamedTuple):
    task: str | None  # None: a corpus
    text: Callable[[int], str | bytes]  # of about so many sentences
    sentences: int
    suffix: str = ""
    program: str = READ_AS_TASK
    in_each_part: int | None = None  # the sentences in each file, if the input is a folder


def one_passage(sentences: int) -> str:
    question = {"id": 1, "question": "The owl", "answers": [{"text": "owl", "answer_start": 4}]}
    paragraph = {"context": SENTENCE * sentences, "qas": [question]}
    return json.dumps({"data": [{"paragraphs": [paragraph]}]})


def rows(sentences: int) -> str:
    return "text,label\n" + f"{SENTENCE},a\n{SENTENCE},b\n" * (sentences // 2 + 1)


def one_cell(sentences: int) -> str:
    return rows(2) + '"' + f"{SENTENCE}\n" * sentences + '",a\n'


def distinct_rows(sentences: int) -> pa.Table:
    numbers = range(sentences + 1)
    texts = [f"{n} {SENTENCE}" for n in numbers]
    return pa.table({"text": texts, "label": [n % 2 for n in numbers]})


def parquet(sentences: int) -> bytes:
    pq.write_table(distinct_rows(sentences), file := io.BytesIO(), row_group_size=10_000)
    return file.getvalue()


def arrow(sentences: int) -> bytes:
    table = distinct_rows(sentences)
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as stream:
        stream.write_table(table, max_chunksize=1_000)  # as `datasets` does
    return file.getvalue()


def feather_file(sentences: int) -> bytes:
    feather.write_feather(distinct_rows(sentences), file := io.BytesIO())
    return file.getvalue()


def json_array(sentences: int) -> str:
    return json.dumps(distinct_rows(sentences).to_pylist())


def json_by_column(sentences: int) -> str:
    columns = distinct_rows(sentences).to_pydict()
    return json.dumps({name: dict(enumerate(values)) for name, values in columns.items()})


def wrapped_japanese(sentences: int) -> str:
    text = "ふくろうは川の近くでねずみを探します。" * sentences
    return "\n".join(text[start : start + 35] for start in range(0, len(text), 35))


def zstd_lines(sentences: int) -> bytes:
    lines = "\n".join(map(json.dumps, distinct_rows(sentences).to_pylist()))
    return pa.compress(lines.encode(), "zstd", asbytes=True)


def sheet(sentences: int) -> bytes:
    cells = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    cells.append(["text", "label"])
    for row in distinct_rows(sentences).to_pylist():
        cells.append(list(row.values()))
    book.save(file := io.BytesIO())
    return file.getvalue()


def records(record: dict[str, object], count: int) -> str:
    """Returns JSON Lines, in which every other record has another label if it has one."""
    other = record | ({"label": {"choices": ["c"]}} if "label" in record else {})
    return f"{json.dumps(record)}\n{json.dumps(other)}\n" * (count // 2 + 1)


def spans(sentences: int) -> dict[str, object]:
    starts = range(4, sentences * len(SENTENCE), len(SENTENCE))
    return {"text": SENTENCE * sentences, "spans": [[n, n + 3, "WHO"] for n in starts]}


def words_in_rows(sentences: int) -> str:
    return "sentence_id,word,tag\n" + "".join(
        f"{n},the,O\n{n},owl,B-WHO\n" for n in range(sentences)
    )


CHOICE = {"text": SENTENCE, "label": {"choices": ["a"]}, "answer": "accept", "note": "x"}
NEGATIVES = {"query": SENTENCE, "pos": [SENTENCE], "neg": [SENTENCE] * 3, "score": 1}
CASES = {
    "rows_feather": Case("classify", feather_file, 10_000, ".feather"),
    "rows_json_by_column": Case("classify", json_by_column, 10_000, ".json"),
    "rows_with_verdicts": Case("classify", lambda n: records(CHOICE, n), 10_000, ".jsonl"),
    "lists_of_negatives": Case("embed", lambda n: records(NEGATIVES, n), 2_000, ".jsonl"),
    "character_spans": Case("ner", lambda n: records(spans(1), n), 5_000, ".jsonl"),
    "spans_in_one_text": Case("ner", lambda n: json.dumps(spans(n)), 5_000, ".jsonl"),
    "words_in_rows": Case("ner", words_in_rows, 5_000, ".csv"),
    "corpus_csv": Case(None, rows, 50_000, ".csv"),
    "corpus_parquet": Case(None, parquet, 50_000, ".parquet"),
    "corpus_arrow": Case(None, arrow, 50_000, ".arrow"),
    "corpus_feather": Case(None, feather_file, 50_000, ".feather"),
    "corpus_xlsx": Case(None, sheet, 20_000, ".xlsx"),
    "corpus_json_array": Case(None, json_array, 50_000, ".json"),
    "corpus_json_by_column": Case(None, json_by_column, 50_000, ".json"),
    "corpus_parquet_parts": Case(None, parquet, 50_000, ".parquet", in_each_part=500),
    "corpus_small_files": Case(None, lambda n: SENTENCE * n, 50_000, ".txt", in_each_part=25),
    "wrapped_japanese": Case(None, wrapped_japanese, 100_000),
    "corpus_zstd": Case(None, zstd_lines, 50_000, ".jsonl.zst"),
    "stream_parquet": Case("classify", parquet, 50_000, ".parquet", STREAM),
    "stream_arrow": Case("classify", arrow, 50_000, ".arrow", STREAM),
    "stream_xlsx": Case("classify", sheet, 20_000, ".xlsx", STREAM),
    "rows_parquet": Case("classify", parquet, 10_000, ".parquet"),
    "rows_xlsx": Case("classify", sheet, 10_000, ".xlsx"),
    "documents": Case(None, lambda n: f"{SENTENCE}\n{SENTENCE}\n\n" * (n // 2 + 1), 100_000),
    "one_line": Case(None, lambda n: SENTENCE * n, 100_000),
    "one_word": Case(None, lambda n: "owl" * 10 * n, 100_000),
    "only_stops": Case(None, lambda n: '."(' * 10 * n, 20_000),
    "one_json_line": Case(None, lambda n: json.dumps({"text": f"{SENTENCE}\n" * n}), 100_000),
    "rows": Case("classify", rows, 10_000),
    "one_cell": Case("classify", one_cell, 10_000),
    "one_passage": Case("squad1", one_passage, 5_000),
    "one_tagged_sentence": Case("ner", lambda n: "the O\nowl B-WHO\nhunts O\n" * 2 * n, 5_000),
    "spaces_in_a_tagged_word": Case("ner", lambda n: f"the{' ' * 30 * n}owl\tB-WHO\n", 50_000),
}


def write_input(path: pathlib.Path, case: Case, sentences: int) -> int:
    """Writes the file or the folder, and returns its size."""
    content = case.text(case.in_each_part or sentences)
    content = content.encode() if isinstance(content, str) else content
    if not case.in_each_part:
        return path.write_bytes(content)
    path.mkdir()
    numbers = range(max(1, sentences // case.in_each_part))
    return sum((path / f"part-{n:05}{case.suffix}").write_bytes(content) for n in numbers)


def measure(case: Case, sentences: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        file, vocab = pathlib.Path(folder, f"input{case.suffix}"), pathlib.Path(folder, "vocab.txt")
        write_input(file, case, sentences)
        vocab.write_text("\n".join(VOCABULARY))
        if case.task:
            timing = time_program(
                [sys.executable, "-c", case.program, case.task, str(file), str(vocab)]
            )
            return timing.seconds_to[2] - timing.seconds_to[1], timing.peak_bytes
        flags = [f"--input={file}", f"--tokenizer={vocab}", f"--output={SCRATCH}"]
        timing = time_program([sys.executable, "-m", "bert_jax", "prepare", *flags])
        return timing.seconds_to[EXIT], timing.peak_bytes


def main() -> None:
    print("| input | MB | seconds | peak MB |\n|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        (start, _), *sizes = (measure(case, n) for n in (1, case.sentences, 10 * case.sentences))
        with tempfile.TemporaryDirectory() as folder:
            megabytes = write_input(pathlib.Path(folder, "input"), case, case.sentences) / 1e6
        seconds = " / ".join(f"{taken - start:.2f}" for taken, _ in sizes)
        peaks = " / ".join(f"{peak / 1e6:.0f}" for _, peak in sizes)
        print(
            f"| {name} | {megabytes:.1f} / {10 * megabytes:.0f} | {seconds} | {peaks} |", flush=True
        )


if __name__ == "__main__":
    main()
