"""Pre-training steps with transformers and PyTorch: dropout, clipping and fused AdamW.

With --modern, the model is ModernBERT-base, with its MLM head at the chosen 30% of positions only.
With --tuned, the MLM head runs at the chosen positions only, under torch.compile. With --onednn,
the dense layers run in oneDNN, for the processors on which PyTorch's usual MKL is slow.
"""

import argparse

import running
import torch
import transformers
from torch.nn.functional import conv2d, cross_entropy


def linear_in_onednn(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    """PyTorch trains with oneDNN only in convolutions, so this is one of 1 by 1."""
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    out = conv2d(image, layer.weight[:, :, None, None], layer.bias)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "hidden", "batch", "vocab"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--modern", action="store_true")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--onednn", action="store_true")
    args = parser.parse_args()
    if args.onednn:
        torch.nn.Linear.forward = linear_in_onednn
    shape = {"vocab_size": args.vocab, "num_hidden_layers": args.layers}
    shape |= {"hidden_size": args.hidden, "num_attention_heads": args.hidden // 64}
    if args.modern:
        special = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
        config = transformers.ModernBertConfig(
            **shape, **special, intermediate_size=args.hidden * 3 // 2, sparse_prediction=True
        )
        model = transformers.ModernBertForMaskedLM(config)
    else:
        config = transformers.BertConfig(**shape, intermediate_size=4 * args.hidden)
        model = transformers.BertForPreTraining(config)
    model.train().to(running.DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6, fused=True)
    # Shapes are fixed, so the time does not depend on the text.
    ids = torch.randint(args.vocab, (args.batch, args.length), device=running.DEVICE)
    inputs = {"input_ids": ids, "token_type_ids": ids % 2, "attention_mask": torch.ones_like(ids)}
    inputs["attention_mask"][0, -5:] = 0
    count = round((0.3 if args.modern else 0.15) * args.length)
    chosen = torch.rand(ids.shape, device=ids.device).argsort()[:, :count]
    targets, follows = ids.gather(1, chosen), ids[:, 0] % 2
    labels = torch.full_like(ids, -100).scatter(1, chosen, targets)

    def stock_loss() -> torch.Tensor:
        if args.modern:
            return model(ids, inputs["attention_mask"], labels=labels).loss
        return model(**inputs, labels=labels, next_sentence_label=follows).loss

    def head_loss(hidden: torch.Tensor, pooled: torch.Tensor | None) -> torch.Tensor:
        picked = hidden.take_along_dim(chosen[..., None], 1)
        if args.modern:
            return cross_entropy(model.decoder(model.head(picked)).flatten(0, 1), targets.flatten())
        words, pairs = model.cls(picked, pooled)
        return cross_entropy(words.flatten(0, 1), targets.flatten()) + cross_entropy(pairs, follows)

    def tuned_loss() -> torch.Tensor:
        out = model.model(ids, inputs["attention_mask"]) if args.modern else model.bert(**inputs)
        return head_loss(out.last_hidden_state, out.get("pooler_output"))

    loss = tuned_loss if args.tuned else stock_loss
    if running.IS_FAST:
        model, head_loss = running.placed(model), torch.compile(head_loss)
    elif args.tuned:
        loss = torch.compile(loss)
    for step in range(1, 1_000):
        with running.autocast():
            value = loss()
        running.update(value, model, optimizer)
        running.report(step)


if __name__ == "__main__":
    main()
