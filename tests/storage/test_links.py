"""A model or a corpus from a stranger cannot lead its reader out of its folder."""

import json
import os
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.data.corpus import Corpus
from bert_jax.errors import InputError
from tests.support.runs import CHECKOUT, weights


@pytest.fixture
def folders(unbroken, corpus, tmp_path):
    export(open_model(unbroken), tmp_path / "export")
    shutil.copytree(unbroken, tmp_path / "run")
    shutil.copytree(corpus, tmp_path / "corpus")
    shutil.copytree(CHECKOUT / "tests/formats/stored/version_1/corpus", tmp_path / "corpus_1")
    return tmp_path


def leave_a_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize(
    "name",
    [
        *("export/vocab.txt", "export/model.safetensors", "export/config.json"),
        *("run/checkpoints", "run/checkpoints/20", "run/checkpoints/20/params/manifest.ocdbt"),
        *("run/checkpoints/20/tokenizer", "corpus/shards", "corpus/corpus_tokenizer.json"),
        "corpus_1/train.tokens",
    ],
)
def test_a_link_that_leads_out_is_refused(folders, name):
    leave_a_link(folders / name, folders / "elsewhere/file")
    source = folders / name.partition("/")[0]
    with pytest.raises(InputError, match=r"is a link to .*elsewhere/file.*, outside"):
        (Corpus.open if name.startswith("corpus") else bert_jax.load)(source)


def test_a_link_by_which_the_source_is_named_or_that_stays_inside_is_followed(folders, unbroken):
    leave_a_link(folders / "export/model.safetensors", folders / "export/versions/2")
    (folders / "latest").symlink_to("export")
    (folders / "early").symlink_to("run/checkpoints/8")
    np.testing.assert_array_equal(weights(folders / "latest"), weights(unbroken))
    assert bert_jax.load(folders / "early").step == 8


def test_the_hub_caches_own_links_are_followed_and_no_others(folders, unbroken):
    model = folders / "hub/models--some--bert"
    snapshot = shutil.copytree(folders / "export", model / "snapshots/0abc")
    for path in list(snapshot.iterdir()):
        leave_a_link(path, model / "blobs" / path.name)
    np.testing.assert_array_equal(weights(snapshot), weights(unbroken))
    leave_a_link(model / "blobs/vocab.txt", folders / "hub/token")
    with pytest.raises(InputError, match="hub/token, outside"):
        bert_jax.load(snapshot)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_weights_in_the_blobs_that_the_whole_cache_shares_are_read(folders, unbroken, is_sharded):
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    cache, name = folders / "hub", "part-1.safetensors" if is_sharded else "model.safetensors"
    model = cache / "models--some--bert"
    snapshot = shutil.copytree(folders / "export", model / "snapshots" / ("0a" * 20))
    (snapshot / "model.safetensors").rename(snapshot / name)
    if is_sharded:
        index = {"weight_map": {"all": name}}
        (snapshot / "model.safetensors.index.json").write_text(json.dumps(index))
    for path in list(snapshot.iterdir()):
        leave_a_link(path, model / "blobs" / path.name)
    blob = model / "blobs" / name
    publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="1f" * 32, cache_dir=cache, expected_size=blob.stat().st_size
    )
    assert (snapshot / name).resolve().is_relative_to(cache / "blobs")
    (folders / "latest").symlink_to(snapshot)
    for source in (snapshot, folders / "latest"):
        np.testing.assert_array_equal(weights(source), weights(unbroken))
    leave_a_link(blob.resolve(), cache / "models--other--bert/blobs/0")
    with pytest.raises(InputError, match="other--bert/blobs/0, outside"):
        bert_jax.load(snapshot)


def test_a_link_to_nothing_is_not_taken_for_a_file_that_the_model_does_without(folders):
    leave_a_link(folders / "export/tokenizer_config.json", blob := folders / "export/blobs/0")
    blob.unlink()
    with pytest.raises(InputError, match=r"tokenizer_config\.json is a link .* does not exist"):
        bert_jax.load(folders / "export")


def test_a_pipe_is_not_waited_for(folders):
    (folders / "export/vocab.txt").unlink()
    os.mkfifo(folders / "export/vocab.txt")
    with pytest.raises(InputError, match="not a regular file"):
        bert_jax.load(folders / "export")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"key": "mlm"', '"key": "../mlm"', "not a plain file name"),
        ('"use_ocdbt": true', '"use_ocdbt": false', "use_ocdbt"),
    ],
)
def test_an_arrays_name_is_never_a_path(folders, old, new, message):
    metadata = folders / "run/checkpoints/20/params/_METADATA"
    metadata.write_text(metadata.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        bert_jax.load(folders / "run")


def test_code_that_a_folder_asks_for_is_not_run(folders):
    folder, mark = folders / "export", folders / "ran"
    (folder / "custom.py").write_text(f"open({str(mark)!r}, 'w')")
    for name, role in (("config.json", "AutoModel"), ("tokenizer_config.json", "AutoTokenizer")):
        stored = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(stored | {"auto_map": {role: "custom.Class"}}))
    with pytest.raises(InputError, match="auto_map"):
        bert_jax.load(folder)
    assert not mark.exists()
