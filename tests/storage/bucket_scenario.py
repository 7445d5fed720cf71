"""Run by test_bucket.py, inside a network namespace whose only server is a storage emulator."""

import json
import os
import pathlib
import shutil
import socket
import sys
import tempfile
from unittest import mock

import fsspec
import numpy as np
import pytest
from gcp_storage_emulator import server as emulator
from gcp_storage_emulator.handlers import objects

import bert_jax
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model
from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import prepare, units
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.lock import FolderLock
from bert_jax.training.workdir.metrics import read_metrics
from tests.support.processes import alone, on_pod
from tests.support.runs import CHECKOUT, column, pretrain_arguments, weights


def scenario(text_file, local_corpus, unbroken):
    bucket, corpus, run = files.Path("gs://bucket"), "gs://bucket/corpus", "gs://bucket/run"
    files.write_bytes(bucket / "text/a.txt", text_file.read_bytes())
    local = Corpus.open(local_corpus)
    made = prepare(
        ["gs://bucket/text/*.txt"], corpus, local.tokenizer, heldout_fraction=0.1, workers=1
    )
    assert made["fingerprint"] == local.fingerprint

    sharded_corpus(text_file, local.tokenizer)
    format_1_corpus()

    with FolderLock(files.Path(run)), pytest.raises(InputError, match="in use"):
        FolderLock(files.Path(run)).__enter__()

    for workdir, code in ((run, 0), ("gs://bukcet/run", 2)):
        checked = alone(pretrain_arguments(corpus, workdir, "--check=buckets"))
        assert checked.returncode == code, checked.stderr

    resumable = ["--config.train.keep_last=2"]
    arguments = pretrain_arguments(corpus, run, *resumable)
    killed = alone(arguments, FAULT="SIGKILL save 12")
    assert killed.returncode == -9 and bert_jax.load(run).step in (8, 12), killed.stderr
    resumed = alone(arguments)
    assert resumed.returncode == 0, resumed.stderr
    np.testing.assert_array_equal(weights(run), weights(unbroken))
    assert [row["loss"] for row in read_metrics(files.Path(run))] == column(unbroken, "loss")
    assert bert_jax.load(run).steps == [16, 20]
    assert len(files.list_dir(bucket / "run/tensorboard")) == 2 and files.list_dir(
        bucket / "run/compiled"
    )

    rewound = alone([*arguments, "--rewind_to=16"])
    assert rewound.returncode == 0 and "Went back to step 16" in rewound.stderr, rewound.stderr
    for copy in (run, f"{run}/rewound/1/checkpoints/20"):
        np.testing.assert_array_equal(weights(copy), weights(unbroken))

    fsspec.filesystem("gcs").put(
        str(unbroken / "checkpoints/8"), "gs://bucket/alone", recursive=True
    )
    np.testing.assert_array_equal(weights("gs://bucket/alone"), weights(unbroken, step=8))

    export(open_model(run), "gs://bucket/exported")
    one_step = ["--config.init_from=gs://bucket/exported", "--config.train.steps=1"]
    ended = on_pod(2, pretrain_arguments(corpus, "gs://bucket/next", *one_step))
    assert ended.returncode == 0 and json.loads(ended.stdout.splitlines()[-1])["step"] == 1, (
        ended.stderr
    )
    np.testing.assert_array_equal(weights("gs://bucket/next"), weights(unbroken))  # at a rate of 0


def sharded_corpus(text_file, tokenizer):
    corpus, cache = "gs://bucket/sharded", pathlib.Path(tempfile.mkdtemp())
    with mock.patch.object(units, "UNIT_BYTES", (700, 700)):
        assert prepare([str(text_file)], corpus, tokenizer, workers=1)["shards"] > 10
    small = ["--config.data.cached_shards=2", "--config.data.shuffle_tokens=1500"]
    one = alone(pretrain_arguments(corpus, cache / "one", *small), BERT_JAX_CACHE=str(cache / "a"))
    two = on_pod(
        2, pretrain_arguments(corpus, cache / "two", *small), BERT_JAX_CACHE=str(cache / "b")
    )
    assert (one.returncode, two.returncode) == (0, 0), one.stderr + two.stderr
    np.testing.assert_allclose(
        column(cache / "two", "loss"), column(cache / "one", "loss"), atol=1e-4
    )
    assert len(list((cache / "a/shards").glob("[!.]*"))) == 2
    shutil.rmtree(cache)


def format_1_corpus():
    corpus, stored = "gs://bucket/old", CHECKOUT / "tests/formats/stored/version_1/corpus"
    fsspec.filesystem("gcs").put(str(stored), corpus, recursive=True)
    full = mock.patch("shutil.disk_usage", return_value=mock.Mock(free=100))
    message = f"{socket.gethostname()} has 100 Bytes free.* BERT_JAX_CACHE"
    with full, pytest.raises(InputError, match=message):
        Corpus.open(corpus)
    tokens = (stored / "train.tokens").read_bytes()
    files.write_bytes(files.Path(corpus) / "train.tokens", tokens[::-1])
    with pytest.raises(InputError, match="checksum"):
        Corpus.open(corpus)
    files.write_bytes(files.Path(corpus) / "train.tokens", tokens)
    assert Corpus.open(corpus).train.tokens.tobytes() == tokens


def send_generations():
    """Cloud Storage names a download's generation, as TensorStore needs. The emulator does not."""

    def download(request, response, storage, *args, **kwargs):
        original(request, response, storage, *args, **kwargs)
        if response.status < 300:
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    original, objects.download = objects.download, download
    for _, handlers in emulator.HANDLERS:
        handlers.update({method: download for method in handlers if handlers[method] is original})


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    port = int(os.environ["STORAGE_EMULATOR_HOST"].rpartition(":")[2])
    send_generations()
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    try:
        scenario(*map(pathlib.Path, sys.argv[1:]))
    finally:
        server.stop()
