"""Contrastive training on BEIR's train split, with sentence-transformers: MODEL FOLDER"""

import sys

import beir_files
import running
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

BATCH = 32


def main(name: str, folder: str) -> None:
    torch.manual_seed(0)
    queries, documents, relevant = beir_files.read(folder, "train")
    pairs = [(queries[q], documents[d]) for q, own in relevant.items() for d in sorted(own)]
    model = SentenceTransformer(name, device="cpu").train()
    loss = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, eps=1e-6, fused=True)
    for step, sides in enumerate(torch.utils.data.DataLoader(pairs, BATCH, shuffle=True), 1):
        running.update(loss([model.preprocess(list(x)) for x in sides], None), model, optimizer)
        running.report(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
