"""A label for each pair, with transformers in length-sorted batches: MODEL MRPC.tsv"""

import pathlib
import sys

import running
import torch
import transformers

BATCH = 32


@torch.inference_mode()
def main(name: str, path: str) -> None:
    rows = [line.split("\t") for line in pathlib.Path(path).read_text("utf-8").splitlines()[1:]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    for step in (1, 2):
        pairs = sorted((tokenizer(*row[3:]) for row in rows), key=lambda x: len(x.input_ids))
        for first in range(0, len(pairs), BATCH):
            batch = tokenizer.pad(pairs[first : first + BATCH], return_tensors="pt")
            model(**batch).logits.softmax(-1)
        running.report(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
