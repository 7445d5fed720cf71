"""On folders that TFDS itself builds."""

import pathlib
import re

import pytest
import tensorflow_datasets as tfds

from bert_jax.data.prepare import prepare, sources
from bert_jax.data.prepare.sources import ReadOptions
from bert_jax.errors import InputError
from tests.support.runs import run
from tests.support.texts import WORDS, documents, sentence_lines, wordpiece
from tests.support.tfds_sets import build_set

TOKENIZER = wordpiece(*WORDS, ".")


def as_wiki40b(d):
    return (
        f"\n_START_ARTICLE_\n{d[0]}\n_START_SECTION_\n{d[1]}\n_START_PARAGRAPH_\n"
        + "_NEWLINE_".join(d[2:])
    )


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def build(name, config, field, render, file_format="array_record"):
        rows = [{field: render(document)} for document in documents(20)]
        features = {field: tfds.features.Text()}
        return build_set(tmp_path / "tfds", name, features, config, file_format, train=rows)

    return build


@pytest.mark.parametrize(
    ("name", "render", "file_format"),
    [
        ("wikipedia", " ".join, "array_record"),
        ("wiki40b", as_wiki40b, "array_record"),
        pytest.param("wikipedia", " ".join, "tfrecord", marks=[pytest.mark.full, pytest.mark.long]),
    ],
)
def test_a_set_gives_the_corpus_of_the_plain_text(
    build, tmp_path, monkeypatch, name, render, file_format
):
    monkeypatch.setattr(sources, "_TFDS_SLICE_BYTES", 2000)
    folder = build(name, "en", "text", render, file_format)
    (tmp_path / "plain").write_text(sentence_lines(20))
    inputs = [str(tmp_path / "plain"), f"tfds:{name}/en", f"tfds:{name}", str(folder)]
    results = [
        prepare([given], tmp_path / str(i), TOKENIZER, workers=1) for i, given in enumerate(inputs)
    ]
    assert len({result["fingerprint"] for result in results}) == 1


def test_faults_say_what_to_do(build, tmp_path):
    with pytest.raises(InputError, match=r"TFDS_DATA_DIR.*build it:\n.* wikipedia "):
        prepare(["tfds:wikipedia"], tmp_path / "out", TOKENIZER)
    build("stories", "long", "story", " ".join)
    with pytest.raises(InputError, match=r"\['story'\] with --text_field"):
        prepare(["tfds:stories"], tmp_path / "out", TOKENIZER)
    assert (
        prepare(["tfds:stories"], tmp_path / "out", TOKENIZER, ReadOptions(text_field="story"))[
            "documents"
        ]
        == 20
    )
    build("stories", "short", "story", " ".join)
    with pytest.raises(InputError, match="several configs"):
        prepare(["tfds:stories"], tmp_path / "out", TOKENIZER)


def test_a_set_cannot_have_a_module_imported(build, tmp_path, monkeypatch):
    folder = pathlib.Path(build("stories", "long", "text", " ".join))
    monkeypatch.syspath_prepend(folder)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    described = (folder / "features.json").read_text()
    (folder / "features.json").write_text(re.sub(r"[\w.]+\.Text\b", "custom.Text", described))
    with pytest.raises(InputError, match=r"custom\.Text, which is not a class of TFDS"):
        prepare([str(folder)], tmp_path / "out", TOKENIZER)
    assert not (tmp_path / "ran").exists()


# On Python's path, this registers a set that needs no download, and keeps TFDS from its bucket.
SITE = """
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Rhymes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate({"text": f"Row {n}. Row on."} for n in range(9))
"""


def test_the_command_that_the_message_suggests_builds_the_set(build, tmp_path):
    with pytest.raises(InputError) as refusal:
        prepare(["tfds:rhymes"], tmp_path / "out", TOKENIZER)
    (tmp_path / "sitecustomize.py").write_text(SITE)
    ended = run(["sh", "-c", str(refusal.value).splitlines()[1]], PYTHONPATH=str(tmp_path))
    assert ended.returncode == 0, ended.stderr
    assert prepare(["tfds:rhymes"], tmp_path / "out", TOKENIZER, workers=1)["documents"] == 9
