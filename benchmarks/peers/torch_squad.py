"""Fine-tunes on SQuAD 1.1 with transformers and PyTorch, and writes predictions to compare with.

It shares no code with bert_jax, and has the same recipe. It needs the `peers` extra.

python benchmarks/peers/torch_squad.py MODEL TRAIN.json DEV.json OUT.json --rate=3e-4 --epochs=1
"""

import argparse
import json
import pathlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers

LENGTH, STEP, LONGEST_ANSWER, BATCH = 384, 128, 30, 32
Window = dict[str, Any]


def windows(tokenizer: Any, path: pathlib.Path) -> Iterator[Window]:
    paragraphs = (
        p for article in json.loads(path.read_text())["data"] for p in article["paragraphs"]
    )
    for paragraph in paragraphs:
        passage = tokenizer(
            paragraph["context"], add_special_tokens=False, return_offsets_mapping=True
        )
        for qa in paragraph["qas"]:
            asked = tokenizer(qa["question"], truncation=True, max_length=66).input_ids
            room, gold = LENGTH - len(asked) - 1, qa["answers"][0]
            begin, end = gold["answer_start"], gold["answer_start"] + len(gold["text"])
            for start in range(0, max(len(passage.input_ids) - room, 0) + STEP, STEP):
                offsets = passage.offset_mapping[start : start + room]
                inside = [
                    len(asked) + n for n, (i, j) in enumerate(offsets) if j > begin and i < end
                ]
                is_whole = offsets[0][0] <= begin and end <= offsets[-1][1]
                yield {
                    "id": qa["id"],
                    "context": paragraph["context"],
                    "offsets": offsets,
                    "first": len(asked),
                    "input_ids": [*asked, *passage.input_ids[start : start + room], asked[-1]],
                    "token_type_ids": [0] * len(asked) + [1] * (len(offsets) + 1),
                    "span": (inside[0], inside[-1]) if is_whole else (0, 0),
                }


def padded(tokenizer: Any, batch: list[Window]) -> Any:
    inputs = [{name: window[name] for name in ("input_ids", "token_type_ids")} for window in batch]
    return tokenizer.pad(inputs, return_tensors="pt")


def train(model: Any, tokenizer: Any, data: list[Window], rate: float, epochs: int) -> None:
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, 0.01), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    batches = [part for _ in range(epochs) for part in torch.randperm(len(data)).split(BATCH)]
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, round(steps / 10), steps)
    model.train()
    for indices in batches:
        # The batch in parts of similar length, which gives its gradient with less padding.
        batch = sorted((data[i] for i in indices), key=lambda window: len(window["input_ids"]))
        for part in (batch[i : i + 8] for i in range(0, len(batch), 8)):
            starts, ends = torch.tensor([window["span"] for window in part]).T
            out = model(**padded(tokenizer, part), start_positions=starts, end_positions=ends)
            (out.loss * len(part) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def predict(model: Any, tokenizer: Any, data: list[Window]) -> dict[str, str]:
    model.eval()
    data, best = sorted(data, key=lambda window: len(window["input_ids"])), {}
    for batch in (data[i : i + BATCH] for i in range(0, len(data), BATCH)):
        out = model(**padded(tokenizer, batch))
        for window, starts, ends in zip(batch, out.start_logits, out.end_logits, strict=True):
            offsets = window["offsets"]
            passage = slice(window["first"], window["first"] + len(offsets))
            scores = starts[passage, None] + ends[None, passage]
            allowed = torch.ones_like(scores).triu().tril(LONGEST_ANSWER - 1).bool()
            i, j = divmod(int(scores.where(allowed, -torch.inf).argmax()), len(offsets))
            found = float(scores[i, j]), window["context"][offsets[i][0] : offsets[j][1]]
            best[window["id"]] = max(found, best.get(window["id"], found))
    return {key: text for key, (_, text) in best.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("train", "dev", "output"):
        parser.add_argument(name, type=pathlib.Path)
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(args.model)
    train(model, tokenizer, list(windows(tokenizer, args.train)), args.rate, args.epochs)
    answers = predict(model, tokenizer, list(windows(tokenizer, args.dev)))
    args.output.write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
