"""How each of transformers' tokenizer classes builds its pipeline.

A class takes only the vocabulary from the folder's files. Its other stages come from the settings,
whatever tokenizer.json says.
"""

import base64
import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer.settings import Settings, content_of
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.text import read_lines
from bert_jax.tokenization import SPECIAL_TOKENS, SentencePiece, Template, word_piece
from bert_jax.tokenization.pipeline import parse_definition, vocab_by_id
from bert_jax.tokenization.tokenizer import ROLES

log = logging.getLogger(__name__)

PIPELINE = "tokenizer.json"
_AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")
_NO_VOCAB = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": []}
ROBERTA_TOKENS = dict(zip(ROLES, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))
ROBERTA_TOKENS |= {"bos_token": "<s>", "eos_token": "</s>"}


@dataclasses.dataclass
class Generic:
    """The class that runs tokenizer.json as it is."""

    folder: ModelFolder
    definition: dict[str, Any]  # of tokenizer.json. Empty if there is none.
    settings: Settings

    defaults: ClassVar[Mapping[str, Any]] = {}  # of the settings
    vocab_files: ClassVar[tuple[str, ...]] = ()  # what it needs if there is no tokenizer.json

    def __post_init__(self) -> None:
        self.settings = {**self.defaults, **self.settings}

    @classmethod
    def reads(cls, model: dict[str, Any]) -> bool:
        """Whether the `model` of a tokenizer.json has this class's algorithm."""
        return True

    def build(self) -> tokenizers.Tokenizer:
        """Returns the pipeline, before tokens are added to it."""
        if not self.definition:
            raise self._lacking()
        return parse_definition(self.definition)

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor | None:
        """Returns the stage that puts special tokens around a text."""
        if self.definition:
            return parse_definition(self.definition | _NO_VOCAB).post_processor
        first, last = (
            (self._id_of(f"{end}_token", backend),) if self.settings.get(f"add_{end}_token") else ()
            for end in ("bos", "eos")
        )
        return (
            processor_for(Template(first, last + first, last), backend) if first or last else None
        )

    def as_in_bert(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        """Returns the stage for `[CLS] A [SEP] B [SEP]`, with this class's tokens."""
        first, last = ((self._id_of(name, backend),) for name in ("cls_token", "sep_token"))
        return processor_for(Template(first, last, last), backend)

    def _id_of(self, name: str, backend: tokenizers.Tokenizer) -> int:
        token = self._token(name)
        if (index := backend.token_to_id(token)) is None:
            raise InputError(f"its {name}, {token!r}, is not in the vocabulary")
        return index

    def _token(self, name: str) -> str:
        return content_of(self.settings.get(name) or "")

    def _files(self) -> list[files.Path]:
        paths = [path for name in self.vocab_files if (path := self.folder.file(name))]
        if len(paths) < len(self.vocab_files):
            raise self._lacking()
        return paths

    def _lacking(self) -> InputError:
        self.folder.check_exists()
        other = f", or {' with '.join(self.vocab_files)}" * bool(self.vocab_files)
        return InputError(f"there is no tokenizer to read. It needs {PIPELINE}{other}")


T = TypeVar("T", bound=Generic)


class Bert(Generic):
    defaults: ClassVar = dict(zip(ROLES, SPECIAL_TOKENS, strict=True)) | {
        "model_input_names": ["token_type_ids"]
    }
    vocab_files = ("vocab.txt",)

    @classmethod
    def reads(cls, model: dict[str, Any]) -> bool:
        return model.get("continuing_subword_prefix") == "##" and "merges" not in model

    def build(self) -> tokenizers.Tokenizer:
        if self.definition:
            vocab = vocab_by_id(self.definition["model"]["vocab"])
        else:
            vocab = word_piece.read_vocab(*self._files())
        settings, stored = self.settings, self.definition.get("normalizer") or {}
        if (lowercase := settings.get("do_lower_case", stored.get("lowercase"))) is None:
            lowercase = word_piece.looks_uncased(vocab, self.folder.name)
        accents = settings.get("strip_accents", stored.get("strip_accents"))
        chinese = settings.get("tokenize_chinese_chars", stored.get("handle_chinese_chars", True))
        backend = word_piece.new_pipeline(
            {token: index for index, token in enumerate(vocab)},
            lowercase,
            lowercase if accents is None else accents,
            bool(chinese),
            self._token("unk_token"),
        )
        self._id_of("unk_token", backend)  # Without it, an unknown word would be an error.
        backend.decoder = decoders.WordPiece()
        return backend

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        return self.as_in_bert(backend)


class DistilBert(Bert):
    defaults: ClassVar = Bert.defaults | {"model_input_names": []}


class Gpt2(Generic):
    defaults: ClassVar = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    vocab_files = ("vocab.json", "merges.txt")

    @classmethod
    def reads(cls, model: dict[str, Any]) -> bool:
        return "merges" in model

    def build(self) -> tokenizers.Tokenizer:
        if self.definition.get("normalizer"):
            log.warning(
                f"{self.folder.name}: as in transformers, its tokenizer_class leaves out the "
                f"normalizer in {PIPELINE}. The class PreTrainedTokenizerFast would use it."
            )
        backend = self._bpe()
        adds_space = bool(self.settings.get("add_prefix_space"))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=adds_space)
        backend.decoder = decoders.ByteLevel()
        return backend

    def _bpe(self, **options: str) -> tokenizers.Tokenizer:
        if model := self.definition.get("model"):
            vocab = model["vocab"]
            merges: list[Any] = [
                tuple(x.split(" ") if isinstance(x, str) else x) for x in model["merges"]
            ]
        else:
            vocab_file, merges_file = self._files()
            vocab, merges = files.read_json(vocab_file), _read_merges(merges_file)
        # Empty and null mean the same. The file's spelling is kept, as stored corpora have it.
        empty = {name: "" for name in _AFFIXES if (model or {}).get(name) == ""}
        return tokenizers.Tokenizer(models.BPE(vocab, merges, **empty | options))


class Roberta(Gpt2):
    defaults: ClassVar = ROBERTA_TOKENS

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        sep, cls = ((self._token(x), self._id_of(x, backend)) for x in ("sep_token", "cls_token"))
        adds_space = bool(self.settings.get("add_prefix_space"))
        return processors.RobertaProcessing(sep, cls, add_prefix_space=adds_space)


class Gpt(Gpt2):
    defaults: ClassVar = {"unk_token": "<unk>"}

    def build(self) -> tokenizers.Tokenizer:
        backend = self._bpe(end_of_word_suffix="</w>", unk_token=self._token("unk_token"))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.BPEDecoder()
        return backend


class Unigram(Generic):
    """The classes that read a SentencePiece model, from its own file or from tokenizer.json."""

    @classmethod
    def reads(cls, model: dict[str, Any]) -> bool:
        return isinstance(model.get("vocab"), list)

    def build(self) -> tokenizers.Tokenizer:
        scheme = "always" if self.settings["add_prefix_space"] else "never"
        backend = self.unigram(scheme)
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        )
        return backend

    def unigram(self, prepend_scheme: str) -> tokenizers.Tokenizer:
        """Returns all of the pipeline but the stage that splits words."""
        if self.definition:
            pieces = [*map(tuple, self.definition["model"]["vocab"])]
            normalizer = self.definition.get("normalizer") or {}
            steps = normalizer.get("normalizers", [normalizer])
            stored = (step.get("precompiled_charsmap") for step in steps)
            rules = base64.b64decode(next(filter(None, stored), ""))
        else:
            proto = SentencePiece.from_model_file(*self._files()).proto
            pieces = self._renumbered([(piece.piece, piece.score) for piece in proto.pieces])
            rules = proto.normalizer_spec.precompiled_charsmap
        if (unknown := self._token("unk_token")) not in (tokens := [token for token, _ in pieces]):
            raise InputError(f"its unk_token, {unknown!r}, is not in the vocabulary")
        backend = tokenizers.Tokenizer(models.Unigram(pieces, tokens.index(unknown)))
        if (stage := self.normalizer(rules)) is not None:
            backend.normalizer = stage
        backend.decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
        return backend

    def normalizer(self, rules: bytes) -> normalizers.Normalizer | None:
        """`rules` are SentencePiece's own, if the model has any."""
        return normalizers.Precompiled(rules) if rules else None

    def _renumbered(self, pieces: list[tuple[str, float]]) -> list[tuple[str, float]]:
        return pieces


class XlmRoberta(Unigram):
    defaults: ClassVar = ROBERTA_TOKENS | {"add_prefix_space": True}
    vocab_files = ("sentencepiece.bpe.model",)

    def post_processor(self, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
        first, last = ((self._id_of(name, backend),) for name in ("bos_token", "eos_token"))
        return processor_for(Template(first, last * 2, last, b_segment=0), backend)

    def _renumbered(self, pieces: list[tuple[str, float]]) -> list[tuple[str, float]]:
        """The model was trained with fairseq, whose special tokens replace SentencePiece's."""
        names = ("bos_token", "pad_token", "eos_token", "unk_token", "mask_token")
        *first, mask = ((self._token(name), 0.0) for name in names)
        return [*first, *pieces[3:], mask]


class Camembert(XlmRoberta):
    def _renumbered(self, pieces: list[tuple[str, float]]) -> list[tuple[str, float]]:
        pad, unknown, mask = ((self._token(f"{x}_token"), 0.0) for x in ("pad", "unk", "mask"))
        first = [("<s>NOTUSED", 0.0), pad, ("</s>NOTUSED", 0.0), unknown, ("<unk>NOTUSED", -100.0)]
        return [*first, *pieces[1:], mask]


# By `tokenizer_class`, without its ending Tokenizer or TokenizerFast.
CLASSES: dict[str, type[Generic]] = {
    **dict.fromkeys(("PreTrained", "TokenizersBackend"), Generic),
    **dict.fromkeys(("Bert", "Electra", "ConvBert", "MobileBert", "SqueezeBert"), Bert),
    "DistilBert": DistilBert,
    **dict.fromkeys(("Roberta", "Bart", "Longformer"), Roberta),
    "XLMRoberta": XlmRoberta,
    "Camembert": Camembert,
    "OpenAIGPT": Gpt,
    "GPT2": Gpt2,
}
IGNORE_THEIR_CLASS = ("modernbert",)  # For these families, transformers reads only tokenizer.json.
_BY_MODEL_TYPE: dict[str, type[Generic]] = {
    **dict.fromkeys(("bert", "distilbert", "electra"), Bert),
    "roberta": Roberta,
    "xlm-roberta": XlmRoberta,
    "openai-gpt": Gpt,
}


def register_class(name: str, model_type: str) -> Callable[[type[T]], type[T]]:
    """Lets a family's file add its tokenizer, by its `tokenizer_class` without the ending."""

    def decorate(cls: type[T]) -> type[T]:
        CLASSES[name] = _BY_MODEL_TYPE[model_type] = cls
        return cls

    return decorate


def choose_class(folder: ModelFolder, settings: Settings, config: dict[str, Any]) -> Generic:
    """Returns the class that `AutoTokenizer` takes for a folder with this config.json."""
    definition, model_type = folder.json(PIPELINE) or {}, str(config.get("model_type"))
    name = settings.get("tokenizer_class") or config.get("tokenizer_class")
    if definition and model_type in IGNORE_THEIR_CLASS:
        chosen: type[Generic] | None = Generic
    elif name:
        chosen = CLASSES.get(str(name).removesuffix("Fast").removesuffix("Tokenizer"))
    else:
        usual = _BY_MODEL_TYPE.get(model_type, Bert)
        # Some models of other families come with BERT's vocabulary, and do not say so.
        is_berts = not definition and folder.file("vocab.txt") and not issubclass(usual, Bert)
        chosen = Bert if is_berts else usual
    if chosen is None:
        raise InputError(
            f"its tokenizer_class is {name}, whose way of splitting text is not read. If a "
            f"{PIPELINE} holds all of that, set tokenizer_class to PreTrainedTokenizerFast"
        )
    if definition and not chosen.reads(definition.get("model") or {}):
        chosen = Generic
    return chosen(folder, definition, settings)


def processor_for(template: Template, backend: tokenizers.Tokenizer) -> processors.PostProcessor:
    return template.post_processor({i: str(backend.id_to_token(i)) for i in template.token_ids})


def _read_merges(path: files.Path) -> list[tuple[str, ...]]:
    merges = []
    for number, line in read_lines(path):
        if line and not line.startswith("#version"):
            merges.append(tuple(line.split(" ")))
            if len(merges[-1]) != 2:
                raise InputError(f"{path}:{number} is not two tokens with a space between them")
    return merges
