import pytest

from tests.support.runs import CHECKOUT, alone, pretrain_arguments


@pytest.mark.full
def test_the_notebook_opens_a_run_from_8_devices_on_one(corpus, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    arguments = pretrain_arguments(corpus, tmp_path, "--config.mesh.fsdp=8")
    assert alone(arguments, JAX_NUM_CPU_DEVICES="8").returncode == 0
    monkeypatch.setenv("BERT_JAX_RUN", str(tmp_path))
    notebook = nbformat.read(CHECKOUT / "notebooks/restore_checkpoint.ipynb", as_version=4)
    notebook.cells.append(
        nbformat.v4.new_code_cell("assert jax.device_count() == 1 and bert.step == 20")
    )
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
