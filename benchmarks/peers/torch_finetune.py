"""Fine-tuning on MRPC with transformers, each batch padded to its longest pair: MODEL TRAIN.tsv"""

import pathlib
import sys

import running
import torch
import transformers

LENGTH, BATCH = 128, 32


def main(name: str, path: str) -> None:
    torch.manual_seed(0)
    rows = [line.split("\t") for line in pathlib.Path(path).read_text("utf-8").splitlines()[1:]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    examples = [
        {**tokenizer(a, b, truncation=True, max_length=LENGTH), "labels": int(label)}
        for label, _, _, a, b in rows
    ]
    pad = transformers.DataCollatorWithPadding(tokenizer)
    batches = torch.utils.data.DataLoader(examples, BATCH, shuffle=True, collate_fn=pad)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).train()
    model = running.placed(model)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, eps=1e-6, fused=True)
    for step, batch in enumerate(batches, 1):
        with running.autocast():
            loss = model(**batch.to(running.DEVICE)).loss
        running.update(loss, model, optimizer)
        running.report(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
