"""The last layer for each line of a file, with transformers in length-sorted batches: MODEL FILE"""

import pathlib
import sys

import running
import torch
import transformers

BATCH = 512 if running.DEVICE == "cuda" else 32


@torch.inference_mode()
def main(name: str, path: str) -> None:
    texts = pathlib.Path(path).read_text("utf-8").splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = running.placed(transformers.AutoModel.from_pretrained(name).eval())
    for step in (1, 2):
        ids, vectors = sorted(tokenizer(texts).input_ids, key=len), []
        for first in range(0, len(ids), BATCH):
            batch = tokenizer.pad({"input_ids": ids[first : first + BATCH]}, return_tensors="pt")
            with running.autocast():
                vectors.append(model(**batch.to(running.DEVICE)).last_hidden_state.cpu())
        running.report(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
