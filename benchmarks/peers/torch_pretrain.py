"""Pre-training steps with transformers and PyTorch: dropout, clipping and fused AdamW.

With --modern, the model is ModernBERT-base, with its MLM head at the chosen 30% of positions only.
With --tuned, the MLM head runs at the chosen positions only, under torch.compile. With --onednn,
the dense layers run in oneDNN, for the processors on which PyTorch's usual MKL is slow.
"""

import argparse

import torch
import transformers
from torch.nn.functional import conv2d, cross_entropy

LENGTH, TARGETS, MODERN_TARGETS = 128, 19, 38


def linear_in_onednn(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    """PyTorch trains with oneDNN only in convolutions, so this is one of 1 by 1."""
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    out = conv2d(image, layer.weight[:, :, None, None], layer.bias)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "hidden", "batch", "vocab"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--modern", action="store_true")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--onednn", action="store_true")
    args = parser.parse_args()
    if args.onednn:
        torch.nn.Linear.forward = linear_in_onednn
    config = transformers.BertConfig(
        vocab_size=args.vocab,
        num_hidden_layers=args.layers,
        hidden_size=args.hidden,
        num_attention_heads=args.hidden // 64,
        intermediate_size=4 * args.hidden,
    )
    if args.modern:
        special = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
        config = transformers.ModernBertConfig(
            vocab_size=args.vocab, sparse_prediction=True, **special
        )
    model_class = (
        transformers.ModernBertForMaskedLM if args.modern else transformers.BertForPreTraining
    )
    model = model_class(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6, fused=True)
    # Shapes are fixed, so the time does not depend on the text.
    ids = torch.randint(args.vocab, (args.batch, LENGTH))
    inputs = {"input_ids": ids, "token_type_ids": ids % 2, "attention_mask": torch.ones_like(ids)}
    inputs["attention_mask"][0, -5:] = 0
    chosen = torch.rand(ids.shape).argsort()[:, : MODERN_TARGETS if args.modern else TARGETS]
    targets, follows = ids.gather(1, chosen), ids[:, 0] % 2
    labels = torch.full_like(ids, -100).scatter(1, chosen, targets)

    def stock_loss() -> torch.Tensor:
        if args.modern:
            return model(ids, inputs["attention_mask"], labels=labels).loss
        return model(**inputs, labels=labels, next_sentence_label=follows).loss

    def tuned_loss() -> torch.Tensor:
        out = model.bert(**inputs)
        picked = out.last_hidden_state.take_along_dim(chosen[..., None], 1)
        words, pairs = model.cls(picked, out.pooler_output)
        return cross_entropy(words.flatten(0, 1), targets.flatten()) + cross_entropy(pairs, follows)

    loss = torch.compile(tuned_loss) if args.tuned else stock_loss
    for step in range(1, 1_000):
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print("Step", step, flush=True)


if __name__ == "__main__":
    main()
