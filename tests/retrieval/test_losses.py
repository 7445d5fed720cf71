"""Each loss and its gradient, against sentence-transformers."""

import functools

import pytest

from bert_jax.checkpoints.sources import open_tokenizer
from tests.support.peer_case import Case
from tests.support.searches import lists_file
from tests.support.tasks import task_config

pytestmark = pytest.mark.full

SMALL = {"model.num_layers": 1, "model.hidden_size": 32, "model.num_heads": 4, "data.dev": None}
SMALL |= {"curriculum.seq_lengths": 96}  # No text is cut.


def case_of(task, corpus, folder, changes):
    import torch

    file, rows = lists_file(folder / "a.jsonl")
    case = Case(task_config(task, None, file, SMALL | changes), open_tokenizer(corpus), folder)
    case.model()  # This exports it.
    columns = [*zip(*((row["query"], *row["pos"], *row["neg"]) for row in rows), strict=True)]
    teachers = torch.tensor([row["pos_scores"] + row["neg_scores"] for row in rows])
    return case, [*map(list, columns)], teachers


@pytest.mark.parametrize(
    ("loss", "changes"),
    [
        ("contrastive", {"train.accumulation": 3, "data.embed.matryoshka": (8, 16)}),
        ("margin_mse", {}),
        ("kl", {"data.embed.temperature": 2}),
    ],
)
def test_the_losses_of_vectors(corpus, tmp_path, loss, changes):
    from sentence_transformers import SentenceTransformer, util
    from sentence_transformers.sentence_transformer import losses

    changes |= {"data.embed.losses": loss, "data.query_prompt": "the owl "}
    case, columns, teachers = case_of("embed", corpus, tmp_path, changes)
    model = SentenceTransformer(str(case.peers[0]), device="cpu").eval()

    def scaled(a, b):
        return 20 * util.pairwise_cos_sim(a, b)

    peer = {
        "contrastive": losses.MatryoshkaLoss(
            model, losses.MultipleNegativesRankingLoss(model), [32, 16, 8]
        ),
        "margin_mse": losses.MarginMSELoss(model, scaled),
        "kl": losses.DistillKLDivLoss(model, scaled, temperature=2),
    }[loss]
    columns[0] = [model.prompts["query"] + text for text in columns[0]]
    assert columns[0][0].startswith("the owl ")
    case.check(peer([*map(model.preprocess, columns)], teachers), model[0].auto_model)


@pytest.mark.parametrize("loss", ["binary", "softmax", "margin_mse"])
def test_the_losses_of_rerankers(corpus, tmp_path, loss):
    import torch
    from sentence_transformers.cross_encoder import CrossEncoder, losses

    changes = {"data.rerank.objective": loss, "train.batch_size": 48}
    case, columns, teachers = case_of("rerank", corpus, tmp_path, changes)
    model = CrossEncoder(str(case.peers[0]), device="cpu").eval()
    if loss == "binary":
        pairs = [columns[0] * 3, functools.reduce(list.__add__, columns[1:])]
        value = losses.BinaryCrossEntropyLoss(model)(pairs, (torch.arange(48) < 16).float())
    elif loss == "softmax":
        peer = losses.MultipleNegativesRankingLoss(model, 1, 1, torch.nn.Identity())
        peer.get_in_batch_negatives = lambda *_: []  # It has no switch for that.
        value = peer(columns, None)
    else:
        value = losses.MarginMSELoss(model)(columns, teachers)
    case.check(value, model.model)
