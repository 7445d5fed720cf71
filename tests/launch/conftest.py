import signal

import pytest

from tests.support.cloud import Cloud


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    (tmp_path / "state").write_text("STOPPED")  # ends any watcher
    cloud.signal_jobs(signal.SIGKILL)
