"""What a corpus of the paper's size costs a host: the time to index it, and to build batches.

The corpus is made up: 4.4 billion tokens in 6 million documents. Its tokens are a sparse file,
which is read into the page cache first, so the rate leaves out the disk. The peak memory counts
the pages of it that were mapped.

python -m benchmarks.full_size_corpus
"""

import json
import resource
import tempfile
import time

import numpy as np

from bert_jax.config import checked
from bert_jax.data.corpus import Split
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.randomness import Keys
from bert_jax.tokenization import WordPiece
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS

BATCH, BATCHES, LATE_STEP = 256, 50, 900_000


def main() -> None:
    rng = np.random.default_rng(0)
    documents = np.cumsum(np.append(0, rng.geometric(1 / 27, 6_000_000)))
    sentences = np.cumsum(np.append(0, rng.integers(5, 51, documents[-1], np.int8)))
    tokenizer = WordPiece([*SPECIAL_TOKENS, "word"], lowercase=True, strip_accents=True)
    with tempfile.TemporaryFile() as file:
        split = Split(np.memmap(file, np.uint16, "w+", shape=sentences[-1]), sentences, documents)
        file.seek(0)
        while file.read(2**24):
            pass
        for length, pack in ((128, False), (512, False), (512, True)):
            config, started = checked({"data": {"pack": pack}}), time.monotonic()
            examples = Examples(
                split, tokenizer, RowFormat.from_config(config), length, Keys.from_seed(0)
            )
            indexed = time.monotonic()
            for step in range(LATE_STEP, LATE_STEP + BATCHES):
                examples.batch(step * BATCH + np.arange(BATCH))
            row = {"tokens": int(sentences[-1]), "length": length, "packed": pack}
            row["index_seconds"] = round(indexed - started)
            row["rows_per_second"] = round(BATCH * BATCHES / (time.monotonic() - indexed))
            row["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
