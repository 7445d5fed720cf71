import optax
import pytest

import bert_jax
from bert_jax.config import checked, defaults
from bert_jax.config.curriculum import phases_of
from bert_jax.config.files import load_config
from bert_jax.config.key_table import key_table
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from tests.support.runs import CHECKOUT


@pytest.mark.parametrize(("size", "shape"), [("base", (12, 768, 12)), ("large", (24, 1024, 16))])
def test_the_papers_recipe(size, shape):
    config = load_config(f"pretrain:{size}")
    arch = Architecture.from_config(config.model)
    assert (arch.num_layers, arch.hidden_size, arch.num_heads) == shape
    assert (arch.dropout, arch.attention_dropout, arch.dense_init_scale) == (0.1, 0.1, 0.02)
    phases = [(p.stop, p.seq_length, p.batch_size) for p in phases_of(config)]
    assert phases == [(900_000, 128, 256), (1_000_000, 512, 256)]
    adam = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-6, "weight_decay": 0.01, "clip_norm": 1}
    assert config.optimizer.to_dict() == {"name": "adamw", "layer_decay": 1, **adam}
    rates = [
        phases_of(config)[1].schedule.learning_rate(s) for s in (0, 5_000, 10_000, 505_000, 10**6)
    ]
    assert rates == pytest.approx([0, 5e-5, 1e-4, 5e-5, 0])
    assert config.objective.nsp and not config.data.pack


def test_a_phase_with_its_own_rate_starts_a_new_schedule():
    first, second = phases_of(load_config(f"{CHECKOUT}/configs/pretrain.py:large_lamb"))
    assert (first.stop, second.stop - second.start, second.batch_size) == (7_038, 1_563, 32_768)
    assert first.schedule.learning_rate(2_001) == pytest.approx(6e-3)
    assert second.schedule.learning_rate(7_038) == 0
    assert second.schedule.learning_rate(7_238) == pytest.approx(4e-3)


@pytest.mark.parametrize(
    ("decay", "peer"),
    [
        ("cosine", optax.cosine_decay_schedule(1.0, 90)),
        ("sqrt", optax.polynomial_schedule(1.0, 0, 0.5, 90)),
        ("constant", optax.constant_schedule(1.0)),
    ],
)
def test_decays_match_optax(decay, peer):
    train = {"steps": 100, "warmup": 0.1, "learning_rate": 1, "decay": decay}
    schedule = phases_of(checked({"train": train}))[0].schedule
    assert [schedule.learning_rate(10 + s) for s in (0, 30, 89)] == pytest.approx(
        [float(peer(s)) for s in (0, 30, 89)], abs=1e-5
    )


def test_a_million_steps_keep_their_precision_and_wsd_is_constant_until_it_decays():
    def rate(decay, step):
        train = {"steps": 10**6, "warmup": 10**4, "learning_rate": 1e-4, "decay": decay}
        return phases_of(checked({"train": train}))[0].schedule.learning_rate(step)

    assert rate("linear", 1) == pytest.approx(1e-8, rel=1e-9, abs=0)
    assert rate("linear", 999_999) == pytest.approx(1e-4 / 990_000, rel=1e-9, abs=0)
    assert rate("cosine", 999_999) > 0
    assert all(rate("wsd", step) == rate("constant", step) for step in (1, 10**4, 802_000))
    assert rate("wsd", 802_001) < rate("constant", 802_001)


def test_overrides_are_parsed_by_kind_and_derived_values_follow():
    overrides = {
        "model.hidden_size": "256",
        "train.steps": "1e3",
        "init_from": "123",
        "masking.copies": "10",
        "objective.nsp": "false",
        "curriculum.seq_lengths": "(64,)",
        "curriculum.fractions": "1",
        "curriculum.decays": "['cosine']",
    }
    config = load_config("pretrain:base", overrides)
    arch = Architecture.from_config(config.model)
    assert (arch.intermediate_size, arch.num_heads) == (1024, 4)
    assert (config.init_from, config.masking.copies, config.objective.nsp) == ("123", 10, False)
    [phase] = phases_of(config)
    assert (phase.stop, phase.seq_length, phase.schedule.decay.name) == (1000, 64, "cosine")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("trian.steps", "5", "Did you mean train.steps"),
        ("train.steps", "2.5", "train.steps must be a whole number"),
        ("train.steps", "None", "Set train.steps"),
        ("train.learning_rate", "nan", "train.learning_rate must be"),
        ("masking.random", "0.5", "more than 1"),
        ("curriculum.fractions", "0.5,0.4", "add up to 1"),
        ("curriculum.seq_lengths", "128", "one value for each phase"),
        ("train.batch_size", "8", "no effect, because curriculum.batch_sizes"),
    ],
)
def test_bad_values_name_their_key(key, value, message):
    with pytest.raises(InputError, match=message):
        phases_of(load_config("pretrain:large_lamb", {key: value}))


def test_a_config_file_cannot_invent_a_key(tmp_path):
    source = "from bert_jax.config import defaults\ndef get_config():\n  defaults().train.stepz = 1"
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=r"(?s)mine.py:3.*stepz"):
        load_config(str(tmp_path / "mine.py"))
    assert defaults().is_locked


def test_the_docs_list_every_key_as_the_code_has_it():
    assert key_table() in (CHECKOUT / "docs/configs.md").read_text(), (
        "Run: python -m bert_jax.config.key_table"
    )


def test_large_lamb_decays_as_a_square_root():
    peer = optax.polynomial_schedule(4e-3, 0, 0.5, 1_563 - 200)
    schedule = phases_of(load_config("pretrain:large_lamb"))[1].schedule
    assert schedule.learning_rate(7_238 + 1_000) == pytest.approx(float(peer(1_000)))


def test_none_in_lower_case_is_text_wherever_text_will_do():
    overrides = {"data.label_column": "none", "data.text_columns": "none", "data.dev": "None"}
    config = load_config("finetune:classify", overrides | {"data.dev_limit": "none"})
    assert (config.data.label_column, config.data.text_columns) == ("none", ("none",))
    assert config.data.dev is None and config.data.dev_limit is None
    assert load_config("pretrain:base", {"train.dtype": "none"}).train.dtype is None


@pytest.mark.parametrize(
    ("recipe", "changes", "warning"),
    [
        ("finetune:mrpc", {"train.steps": 5}, "train.epochs has no effect, because train.steps"),
        ("pretrain:large_lamb", {"train.learning_rate": 1}, "because curriculum.learning_rates"),
        ("pretrain:large_lamb", {}, None),
        ("pretrain:demo", {}, None),
    ],
)
def test_a_run_says_which_keys_are_shadowed(recipe, changes, warning, caplog, tmp_path):
    with pytest.raises(InputError, match="Set --config"):
        bert_jax.train(checked(load_config(recipe), changes), tmp_path)
    assert warning in caplog.text if warning else not caplog.text


def test_a_config_imports_its_neighbours_which_hide_no_library(tmp_path):
    (tmp_path / "colorsys.py").write_text("raise SystemExit")
    (tmp_path / "my_sizes.py").write_text("DEPTH = 3\n\n\ndef broken():\n  return 1 / 0")
    source = (
        "import colorsys, my_sizes\nfrom bert_jax.config import checked\ndef get_config(v=0):\n"
    )
    source += "  return checked({'model.num_layers': my_sizes.broken() if v else my_sizes.DEPTH})"
    (tmp_path / "mine.py").write_text(source)
    assert load_config(f"{tmp_path}/mine.py").model.num_layers == 3
    with pytest.raises(InputError, match=r"my_sizes\.py:5: ZeroDivisionError"):
        load_config(f"{tmp_path}/mine.py:broken")
