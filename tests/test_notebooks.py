import pytest

from tests.support.runs import CHECKOUT, alone, pretrain_arguments


def pictures_of(name, check):
    """Executes a notebook, and then `check` in it."""
    import nbclient
    import nbformat

    notebook = nbformat.read(CHECKOUT / "notebooks" / name, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    return [output["image/png"] for output in outputs if "image/png" in output]


@pytest.mark.full
def test_the_notebook_opens_a_run_from_8_devices_on_one(corpus, tmp_path, monkeypatch):
    arguments = pretrain_arguments(corpus, tmp_path, "--config.mesh.fsdp=8")
    assert alone(arguments, JAX_NUM_CPU_DEVICES="8").returncode == 0
    monkeypatch.setenv("BERT_JAX_RUN", str(tmp_path))
    check = "assert jax.device_count() == 1 and bert.step == 20"
    assert len(pictures_of("restore_checkpoint.ipynb", check)) == 4


@pytest.mark.full
@pytest.mark.long
def test_only_two_unmasked_layers_learn_to_copy(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    check = """one, two, masked = (curve[-1] for curve in curves.values())
assert one < 15 and two > 90 and masked < 15, (one, two, masked)"""
    assert len(pictures_of("why_masking.ipynb", check)) == 2
