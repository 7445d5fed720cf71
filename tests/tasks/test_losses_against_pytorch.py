"""Each later objective's loss and gradient on one batch, from transformers' models.

Ours run on packed rows and the peer on one example to a row, so packing is tested too.
"""

import pytest

from bert_jax.checkpoints.sources import open_tokenizer
from tests.support.peer_case import PACKED, Case
from tests.support.runs import micro_config
from tests.support.tasks import pairs_file, task_config

pytestmark = pytest.mark.full


def test_spans_and_sentence_order(corpus, tmp_path):
    import torch

    changes = {"masking.spans": True, "objective.sop": True}
    case = Case(micro_config(corpus, PACKED | changes), open_tokenizer(corpus), tmp_path)
    swapped = torch.tensor([case.batch["nsp_labels"][place] for place in case.places]).long()
    model, labels = case.model(), case.at_targets(case.batch["mlm_labels"])
    case.check(model(**case.inputs, labels=labels, next_sentence_label=swapped).loss, model)


SMALL = {"model.num_layers": 1, "model.hidden_size": 32, "model.num_heads": 4}


def test_contrast(corpus, tmp_path):
    import torch

    config = task_config("embed", None, pairs_file(tmp_path / "a.csv"), SMALL | {"data.dev": None})
    case = Case(config, open_tokenizer(corpus), tmp_path)
    tokens = (model := case.model())(**case.inputs).last_hidden_state * case.real[..., None]
    vectors = torch.nn.functional.normalize(tokens.sum(1), dim=-1).view(-1, 3, 32)
    has_negative = case.real.sum(1)[2::3] > 2
    assert 0 < has_negative.sum() < len(vectors) == 16
    scores = 20 * vectors[:, 0] @ torch.cat([vectors[:, 1], vectors[has_negative, 2]]).T
    texts = [tuple(ids.tolist()) for ids in case.inputs["input_ids"] * case.real]
    pairs = set(zip(texts[::3], texts[1::3], strict=True))
    others = texts[1::3] + [x for x, has in zip(texts[2::3], has_negative, strict=True) if has]
    is_copy = torch.tensor([[a == b or (a, b) in pairs for b in others] for a in texts[::3]])
    scores = scores.masked_fill(is_copy.fill_diagonal_(False), -torch.inf)
    case.check(torch.nn.functional.cross_entropy(scores, torch.arange(16)), model)
