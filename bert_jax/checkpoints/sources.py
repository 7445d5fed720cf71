"""What a SOURCE means: a workdir, one checkpoint, a model folder, or a Hugging Face name."""

import dataclasses
import logging
import os

from bert_jax.checkpoints import released, released_tokenizer, store
from bert_jax.checkpoints.adapters import open_with_base
from bert_jax.checkpoints.folders import Commits
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.registry import code_fingerprints
from bert_jax.data import corpus
from bert_jax.errors import BertJaxError, InputError
from bert_jax.parallel import tpu_host
from bert_jax.storage import files, links
from bert_jax.tokenization import SentencePiece, Tokenizer, WordPiece

log = logging.getLogger(__name__)


def open_model(
    source: files.PathLike, step: int | None = None, commits: Commits | None = None
) -> SavedModel:
    """Reads the weights, config and tokenizer. It writes nothing to the source.

    With the `commits` of a model that was opened earlier, the hub gives the same files again.
    """
    tpu_host.use_cpu_if_tpu_is_unavailable()
    if found := _find_checkpoint(files.as_path(source), step):
        return _with_warnings(store.read_model(*found))
    if step is not None:
        raise InputError(f"{source} is not a workdir, so it has no step {step}.")
    with open_with_base(os.fspath(source), commits) as folder:
        return dataclasses.replace(released.read_model(folder), commits=folder.commits)


def current_fingerprint(source: str) -> str | None:
    """None if the model is gone, which a finished run does not mind."""
    try:
        return open_model(source).fingerprint()
    except BertJaxError:
        return None


def open_tokenizer(
    source: files.PathLike, lowercase: bool | None = None, strip_accents: bool | None = None
) -> Tokenizer:
    """Also takes a corpus, or a tokenizer's own file. The casing is for a `vocab.txt`."""
    path = files.as_path(source)
    is_file = path.exists() and not path.is_dir()
    if is_file and path.suffix != ".json" and not _is_sentencepiece(path):
        return WordPiece.from_vocab_file(path, lowercase, strip_accents)
    if (lowercase, strip_accents) != (None, None):
        raise InputError(f"{source} fixes its own casing: drop --lowercase and --strip_accents.")
    if is_file and path.suffix == ".json":
        return released_tokenizer.read_pipeline(files.read_json(path), {}, os.fspath(path))
    if is_file:
        return SentencePiece.from_model_file(path)
    if (path / corpus.MANIFEST).exists():
        corpus.read_manifest(path)
        return corpus.read_tokenizer(path)
    if found := _find_checkpoint(path, None):
        return store.read_tokenizer(found[0])
    with open_with_base(os.fspath(source)) as folder:
        return released_tokenizer.read_tokenizer(folder)


def _with_warnings(model: SavedModel) -> SavedModel:
    if model.has_blown_up:
        log.warning(f"{model.source} has diverged: its loss is worse than an untrained model's.")
    for name, digest in code_fingerprints(model.config).items():
        is_in_the_model = name.startswith(
            ("the code of model.", f"the code of data.{model.config.task}")
        )
        if is_in_the_model and model.fingerprints.get(name, digest) != digest:
            log.warning(f"{model.source} was trained with other code: {name} differs from it now.")
    return model


def _find_checkpoint(
    path: files.Path, step: int | None
) -> tuple[files.Path, tuple[int, ...]] | None:
    """The checkpoint that is meant, and all the steps of its run. None if it is not ours."""
    is_workdir = (path / store.RUN_RECORD).exists()
    if store.is_checkpoint(path) and not is_workdir:
        if step is not None and step != (own := store.read_description(path)["step"]):
            raise InputError(
                f"{path} is step {own}, not {step}. Give its workdir to choose a step."
            )
        siblings = store.list_steps(path.parent) if path.parent.name == store.CHECKPOINTS else []
        return path, tuple(siblings)
    folder = path if path.name == store.CHECKPOINTS and not is_workdir else path / store.CHECKPOINTS
    if not (steps := store.list_steps(folder)):
        if is_workdir:
            raise InputError(f"The run in {path} has not saved a checkpoint yet.")
        return None
    if step is not None and step not in steps:
        raise InputError(f"{path} has no step {step}, only {steps}.")
    for known in steps:
        links.inside(path, os.path.relpath(folder / str(known), path), "run")
    return folder / str(store.chosen_step(folder) if step is None else step), tuple(steps)


def _is_sentencepiece(path: files.Path) -> bool:
    with path.open("rb") as file:
        start = file.read(3)
    # The tags of a protobuf's first piece, and of that piece's text.
    return path.suffix == ".model" or (start[::2] == b"\n\n" and path.suffix != ".txt")
