"""Names on the hub, with the real client and a stand-in for the server."""

import http.server
import json
import threading
import zlib

import pytest
from huggingface_hub import constants

from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.errors import BertJaxError
from bert_jax.tokenization.tokenizer import SPECIAL_TOKENS

SETTINGS = "tokenizer_config.json"
# The vocabulary alone would pass for an uncased one.
FILES = {
    "vocab.txt": "\n".join([*SPECIAL_TOKENS, "owl"]).encode(),
    SETTINGS: json.dumps({"do_lower_case": False}).encode(),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        status = self.server.failing.get(name, 200 if name in FILES else 404)
        if status is None:
            return b""  # Hangs up.
        body = FILES[name] if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", zlib.crc32(body))
        self.send_header("X-Repo-Commit", "a" * 40)
        if status == 404 and not self.server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.failing, server.is_mirror = {}, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's tries
        yield server
        server.shutdown()


@pytest.mark.parametrize(("status", "exit_code"), [(503, 1), (429, 1), (None, 2)])
def test_an_outage_is_not_taken_for_a_missing_file(hub, status, exit_code):
    hub.failing = {SETTINGS: status}
    with pytest.raises(BertJaxError, match=f"its {SETTINGS} failed") as raised:
        open_tokenizer("some/bert")
    assert raised.value.exit_code == exit_code
    hub.failing = {}
    assert not open_tokenizer("some/bert").lowercase


def test_a_model_that_was_opened_once_opens_in_an_outage(hub):
    open_tokenizer("some/bert")
    absent = ["bert_jax_sentencepiece.model", "tokenizer.json", "added_tokens.json"]
    hub.failing = dict.fromkeys([*FILES, *absent], 503)
    assert not open_tokenizer("some/bert").lowercase


def test_a_name_without_any_file_is_reported_as_such(hub):
    hub.failing = dict.fromkeys(FILES, 404)
    for open_it in (open_tokenizer, open_model):
        with pytest.raises(BertJaxError, match="some/bert is no folder here"):
            open_it("some/bert")


def test_offline_the_cached_files_are_the_model(hub, monkeypatch):
    hub.is_mirror = True  # whose 404s the client does not remember
    open_tokenizer("some/bert")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert not open_tokenizer("some/bert").lowercase
