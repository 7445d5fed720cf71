"""Each later objective's loss and gradient on one batch, from transformers' models.

Ours run on packed rows and the peer on one example to a row, so packing is tested too.
"""

import pytest

from bert_jax.checkpoints.sources import open_tokenizer
from tests.support.models import saved_model
from tests.support.peer_case import PACKED, Case
from tests.support.runs import micro_config
from tests.support.tasks import classify_file, pairs_file, task_config

pytestmark = pytest.mark.full


def softened(student, teacher):
    from torch.nn.functional import kl_div

    ours, theirs = (student / 2).log_softmax(-1), (teacher.detach() / 2).softmax(-1)
    return 4 * kl_div(ours, theirs, reduction="batchmean")


def test_spans_and_sentence_order(corpus, tmp_path):
    import torch

    changes = {"masking.spans": True, "objective.sop": True}
    case = Case(micro_config(corpus, PACKED | changes), open_tokenizer(corpus), tmp_path)
    swapped = torch.tensor([case.batch["nsp_labels"][place] for place in case.places]).long()
    model, labels = case.model(), case.at_targets(case.batch["mlm_labels"])
    case.check(model(**case.inputs, labels=labels, next_sentence_label=swapped).loss, model)


def test_distillation(corpus, tmp_path):
    import torch

    changes = {"objective.name": "distill", "objective.teacher": "x", "objective.nsp": False}
    teacher = saved_model(tokenizer := open_tokenizer(corpus), ("mlm",), hidden_size=32)
    case = Case(micro_config(corpus, PACKED | changes), tokenizer, tmp_path, teacher)
    model, labels = case.model(), case.at_targets(case.batch["mlm_labels"])
    ours, theirs = (
        peer(**case.inputs, labels=labels, output_hidden_states=True)
        for peer in (model, case.peer(teacher.module.arch, teacher.params))
    )
    a, b = (out.hidden_states[-1][case.real] for out in (ours, theirs))
    cosine = torch.nn.functional.cosine_embedding_loss(a, b.detach(), torch.ones(len(a)))
    divergence = softened(ours.logits[labels >= 0], theirs.logits[labels >= 0])
    case.check(5 * divergence + 2 * ours.loss + cosine, model)


SMALL = {"model.num_layers": 1, "model.hidden_size": 32, "model.num_heads": 4}


def test_a_classifier_with_a_teacher(corpus, tmp_path):
    import torch

    file, labels = classify_file(tmp_path / "a.csv"), ("FOREST", "RIVER", "VILLAGE")
    teacher = saved_model(tokenizer := open_tokenizer(corpus), ("pooler", "classifier"), labels)
    config = task_config("classify", None, file, SMALL | {"objective.teacher": "x"})
    case = Case(config, tokenizer, tmp_path, teacher)
    gold = torch.tensor([case.batch["labels"][place] for place in case.places]).long()
    ours = (model := case.model())(**case.inputs, labels=gold)
    theirs = case.peer(teacher.module.arch, teacher.params, labels)(**case.inputs)
    case.check(5 * softened(ours.logits, theirs.logits) + 2 * ours.loss, model)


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
