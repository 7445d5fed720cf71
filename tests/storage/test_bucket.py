import sys

import pytest

from tests.support.processes import ONLY_LOOPBACK
from tests.support.runs import run

EMULATOR = "http://127.0.0.1:9023"
CLIENTS = {
    "STORAGE_EMULATOR_HOST": EMULATOR,
    "TENSORSTORE_GCS_HTTP_URL": EMULATOR,
    "FSSPEC_GCS": '{"token": "anon"}',
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # That needs gRPC, which the emulator lacks.
    **dict.fromkeys(["GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"], "127.0.0.1:9"),
}


@pytest.mark.full
def test_prepare_train_kill_resume_load_and_export_in_a_bucket(
    text_file, corpus, unbroken, tmp_path
):
    if sys.platform != "linux" or run([*ONLY_LOOPBACK, "true"]).returncode:
        pytest.skip("needs unshare and ip, to make a network namespace with only loopback")
    command = [sys.executable, "-m", "tests.storage.bucket_scenario", text_file, corpus, unbroken]
    ended = run([*ONLY_LOOPBACK, *command], **CLIENTS, CLOUDSDK_CONFIG=str(tmp_path))
    assert ended.returncode == 0, ended.stderr[-5000:]
