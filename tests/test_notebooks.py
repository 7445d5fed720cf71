import pytest

import bert_jax
from tests.support.runs import CHECKOUT, micro_config


def outputs_of(name, check):
    """Executes a notebook, and then `check` in it."""
    import nbclient
    import nbformat

    notebook = nbformat.read(CHECKOUT / "notebooks" / name, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


# In the kernel that has just fine-tuned: pre-train, interrupt that, and call it again.
TRAIN_AGAIN = """
assert jax.device_count() == 1 and bert.step == 20
assert classifier.evaluate("classify", folder / "dev.csv")["examples"] == 10
assert pruned.score(sentence) != bert.score(sentence)
assert classifier.config.init_from == str(folder / "pruned")

import signal, pytest
from bert_jax.parts import Run
advance = Run.advance
def interrupting(self, phase, metrics):
    advance(self, phase, metrics)
    if self.step == 3:
        signal.raise_signal(signal.SIGINT)
Run.advance = interrupting
config = bert_jax.config.checked(bert.config, {"mesh.fsdp": None})
with pytest.raises(bert_jax.Interrupted, match="saved at step 3"):
    bert_jax.train(config, folder / "again")
assert bert_jax.train(config, folder / "again").steps == [3, 4, 8, 12, 16, 20]
"""


@pytest.mark.full
def test_the_notebook_opens_a_run_from_8_devices_on_one_and_trains_on(
    corpus, tmp_path, monkeypatch, eight_devices
):
    with eight_devices():
        one_phase = {"curriculum.seq_lengths": (64,), "curriculum.fractions": (1,)}
        bert_jax.train(micro_config(corpus, {"mesh.fsdp": 8, **one_phase}), tmp_path)
    monkeypatch.setenv("BERT_JAX_RUN", str(tmp_path))
    outputs = outputs_of("restore_checkpoint.ipynb", TRAIN_AGAIN)
    printed = "".join(output.get("text", "") for output in outputs)
    assert count_pictures(outputs) == 5 and "40/40" in printed and "20/20" in printed
    assert printed.count("Resuming from step 3") == 1


@pytest.mark.full
@pytest.mark.long
def test_only_two_unmasked_layers_learn_to_copy(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    check = """one, two, masked = (curve[-1] for curve in curves.values())
assert one < 15 and two > 90 and masked < 15, (one, two, masked)"""
    assert count_pictures(outputs_of("why_masking.ipynb", check)) == 2
