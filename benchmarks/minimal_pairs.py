"""Scores BLiMP with bert_jax and with transformers, and compares the scores and the times.

python -m benchmarks.minimal_pairs BLIMP_FOLDER [--pairs=2] [--model=google-bert/bert-base-cased]
"""

import argparse
import itertools
import pathlib
import time
from typing import Any

import numpy as np

import bert_jax
from bert_jax.cli.allocator import keep_freed_memory
from bert_jax.storage import files
from bert_jax.storage.text import read_json_lines

_ROWS_AT_ONCE = 128


def with_transformers(model: Any, tokenizer: Any, texts: list[str]) -> np.ndarray:
    """Texts of one length share batches, and the head runs only at the masked position."""
    import torch

    encoded, totals = tokenizer(texts)["input_ids"], np.zeros(len(texts))
    queries = sorted(
        (len(ids), n, p) for n, ids in enumerate(encoded) for p in range(1, len(ids) - 1)
    )
    for _, same_length in itertools.groupby(queries, lambda query: query[0]):
        while batch := list(itertools.islice(same_length, _ROWS_AT_ONCE)):
            _, numbers, places = map(list, zip(*batch, strict=True))
            ids, rows = torch.tensor([encoded[n] for n in numbers]), torch.arange(len(batch))
            targets, ids[rows, places] = ids[rows, places], tokenizer.mask_token_id
            with torch.inference_mode():
                logits = model.cls(model.bert(ids).last_hidden_state[rows, places])
            np.add.at(totals, numbers, logits.log_softmax(-1)[rows, targets].numpy())
    return totals


def main() -> None:
    import transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--pairs", type=int, default=2, help="from each file")
    parser.add_argument("--model", default="google-bert/bert-base-cased")
    args = parser.parse_args()
    keep_freed_memory()
    texts = [
        record[side]
        for path in sorted(args.folder.glob("*.jsonl*"))
        for _, record in itertools.islice(read_json_lines(files.as_path(path)), args.pairs)
        for side in ("sentence_good", "sentence_bad")
    ]
    model = transformers.AutoModelForMaskedLM.from_pretrained(args.model).eval()
    tokenizer, bert = (
        transformers.AutoTokenizer.from_pretrained(args.model),
        bert_jax.load(args.model),
    )
    start = time.perf_counter()
    theirs = with_transformers(model, tokenizer, texts)
    middle = time.perf_counter()
    ours = bert.score(texts)  # Its time includes compiling.
    ratio = (middle - start) / (time.perf_counter() - middle)
    print(f"{len(texts)} sentences differ by at most {abs(ours - theirs).max():.1e}.")
    print(f"transformers takes {middle - start:.0f} s, and ours is faster by {ratio:.2f}.")


if __name__ == "__main__":
    main()
