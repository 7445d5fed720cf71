"""The two files that every format of corpus has: its manifest and its tokenizer."""

import hashlib
import json
from typing import Any

from bert_jax.errors import InputError
from bert_jax.storage import files, links
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

FORMAT_VERSION = 2
MANIFEST = "corpus.json"  # written last, so it marks a finished corpus
TOKENIZER = "corpus_tokenizer.json"
UNFINISHED = "unfinished"


def read_manifest(folder: files.Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        if (folder / UNFINISHED).exists():
            raise InputError(f"{folder} is unfinished. Run the same `bert-jax prepare` again.")
        raise InputError(f"{folder} is not a prepared corpus. Make one with `bert-jax prepare`.")
    manifest = files.read_json(path := links.inside(folder, MANIFEST))
    files.check_format(manifest, FORMAT_VERSION, path, {"files": dict, "fingerprint": str})
    if (manifest["format_version"] == 2) != ("table" in manifest["files"]):
        raise InputError(f"{path} is damaged: its files are not those of its format_version.")
    return manifest


def read_tokenizer(folder: files.Path) -> Tokenizer:
    path = links.inside(folder, TOKENIZER)
    return tokenizer_from_json(files.read_json(path), path)


def fingerprint_of(checksums: dict[str, Any], tokenizer: Tokenizer) -> str:
    """Returns a hash of a corpus's content, which does not depend on its path."""
    content = json.dumps([checksums, tokenizer.to_json()], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]
