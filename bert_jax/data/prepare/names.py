"""What the name of a file or folder says about whether it is training text."""

import collections
import re
from collections.abc import Collection

from bert_jax.data import columnar
from bert_jax.storage.files import Path
from bert_jax.storage.text import JSON_SUFFIXES

RECORD_SUFFIXES = {*JSON_SUFFIXES, *columnar.SUFFIXES, ".csv", ".tsv", ".xlsx"}
OTHER_SPLIT = "is a dev or test split"

_COMPRESSION = r"\.(gz|bz2|xz|zstd?)$"
_NEVER_TEXT = {
    "is hidden": r"\..*|_[^.]*|~\$.*|thumbs\.db|desktop\.ini",
    "describes the data": r"""
        (.*[._ -])? read[_ -]?me (?![a-z]) .*
      | (.*[._ -])? (?-i:LICEN[CS]E|COPYING|COPYRIGHT|NOTICE|CITATION|AUTHORS|CHANGES|VERSION)S?
        ([._-].*)?
      | ((data|un)[_-]?)? (licen[cs]e|copying|copyright|citation|changelog|contributing)s? (\..*)?
      | (.*[._-])? (meta_?data|manifest) (\..*)?
      | (data(set)?[_-]?(infos?|dict|card|sheet|package)|croissant) (\..*)?
      | (notes?|todo|requirements|urls|vocab|merges|stopwords) \.(txt|md)
      | (state|stats|info|meta|config|schema|features|tokenizer) \.json
      | .* \.(cff|ya?ml|toml|ini|cfg|log|dvc)
    """,
    "is a checksum": r"""
        (.*[._-])? (checksums?|(md5|sha-?\d+)([_-]?sums?)?) (\..*)? | .* \.(crc|sfv|sig)
    """,
    "is a backup, a cache or an unfinished download": r"""
        .*~ | cache-.*\.arrow | .* \.(bak|old|orig|tmp|swp|lock|part|partial|crdownload|incomplete)
    """,
    "is an archive, which must be unpacked": r".* \.(zip|tar|tgz|7z|rar)",
    "is not text that prepare reads": r"""
        .* \.( pdf|docx?|odt|rtf|epub|mobi|pptx?|xls|ods|html?|xml|css|js|py|pyc|ipynb|sh|bat|exe
             | png|jpe?g|gif|svg|webp|tiff?|ico|mp3|mp4|wav|flac
             | bin|idx|npy|npz|pkl|pickle|pth|h5|safetensors|model|db|sqlite3? )
    """,
}
_WORD_START = r"((?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"  # also inside camelCase
_DEV_OR_TEST = (
    rf"{_WORD_START}(dev(el(opment)?)?|val(id(ation)?)?|eval(uation)?|(dev|news)?test(ing|[ab])?"
    r"|tst|h[eo]ld[_-]?out)(set|data)?(?![a-z])"
)
_TRAIN = rf"{_WORD_START}train(ing)?(set|data)?(?![a-z])"
# What follows the word if it ends the name: test.txt, dev2018, c4-validation.00000-of-00008.json.
_NAME_ENDS = re.compile(r"[_ -]?(set|data|split)?([_ -]?\d.*|\..*)?", re.IGNORECASE)


def extension(name: str) -> str:
    """Returns the extension in lower case, without that of the compression. It may be empty."""
    match = re.search(r"\.[a-z][a-z\d]*$", uncompressed(name).lower())
    return match[0] if match else ""


def uncompressed(name: str) -> str:
    return re.sub(_COMPRESSION, "", name, flags=re.IGNORECASE)


def passed_over(paths: Collection[Path]) -> dict[Path, str]:
    """Returns the files and folders that are not training text, each with the reason."""
    before_train, reasons = collections.defaultdict(set), {}
    for path in paths:
        if word := re.search(_TRAIN, path.name, re.IGNORECASE):
            before_train[path.parent].add(path.name[: word.start()])
    for path in paths:
        if reason := reason_for(path.name, before_train[path.parent]):
            reasons[path] = reason
    return reasons


def reason_for(name: str, before_train: Collection[str] = ()) -> str | None:
    """Returns why a file or folder of this name is not training text, or None if it may be.

    A title such as the_test_of_time.txt is no split. So in the name of plain text, the word must
    come last, or follow one of `before_train`: what precedes "train" in the names beside it.
    """
    for reason, pattern in _NEVER_TEXT.items():
        if re.fullmatch(pattern, uncompressed(name), re.IGNORECASE | re.VERBOSE):
            return reason
    for word in re.finditer(_DEV_OR_TEST, name, re.IGNORECASE):
        is_last = _NAME_ENDS.fullmatch(name, word.end())
        if is_last or name[: word.start()] in before_train or extension(name) in RECORD_SUFFIXES:
            return OTHER_SPLIT
    return None
