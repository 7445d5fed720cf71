import pytest

from bert_jax.config import checked
from bert_jax.tasks.supervised.labelled_data import LabelledData
from tests.support.tables import save


@pytest.fixture
def read(tmp_path, caplog):
    """Saves a training file, and reads it as a run does."""
    caplog.set_level("INFO")

    def records(task, name, content, behavior_version=None, **data):
        keys = {f"data.{key}": value for key, value in data.items()}
        keys |= {"behavior_version": behavior_version, "data.train": save(tmp_path / name, content)}
        return LabelledData.read(checked({"task": task} | keys))

    return records
