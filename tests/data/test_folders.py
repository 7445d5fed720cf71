"""What `prepare` takes from a folder or a glob, and what it passes over."""

import gzip
import json
import random
import string

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import prepare
from bert_jax.data.prepare.inputs import Inputs
from bert_jax.data.prepare.report import report_files
from bert_jax.data.prepare.sources import ReadOptions
from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from tests.support.runs import in_process
from tests.support.tables import save
from tests.support.texts import WORDS, documents, sentence_lines, wordpiece

TOKENIZER = wordpiece(*WORDS, ".")


def write(folder, *names):
    """Writes ten documents to each file, in the format of its extension."""
    for seed, name in enumerate(names):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        records = [{"text": " ".join(d), "url": "a"} for d in documents(10, seed)]
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        elif path.suffix == ".arrow":
            feather.write_feather(pa.Table.from_pylist(records), path)
        elif path.suffix in (".jsonl", ".json"):
            path.write_text("\n".join(map(json.dumps, records)))
        elif path.suffix == ".csv":
            path.write_text("\n".join(["text", *(record["text"] for record in records)]))
        else:
            path.write_text(sentence_lines(10, seed))


def find(folder, *given, heldout=False, **options):
    """The names that are taken, and those that are passed over."""
    finder = Inputs(ReadOptions(**options), Path("/nowhere"))
    found = finder.find([str(folder / name) for name in given or [""]], heldout)
    taken = {source.path for sources in found.values() for source in sources}
    both = taken, set(finder.passed_over) - taken
    return [{str(path.relative_to(folder)) for path in paths} for paths in both]


@pytest.mark.parametrize(
    ("data", "others"),
    [
        ("a.jsonl b.jsonl", "README.md checksum.sha256"),
        ("a.txt", "readme.txt LICENSE-MIT Licence.txt COPYING md5sums.txt SHA256SUMS a.txt.md5"),
        ("a.jsonl", "dataset_info.json metadata.csv CITATION.cff _SUCCESS .DS_Store a.jsonl.bak"),
        ("a.txt", "cover.jpg index.html paper.pdf load.py all.tar.gz ideas.md a.txt.gz"),
        ("train-0.parquet", "validation-0.parquet test-0.parquet"),
        ("en/c4-train.00000.json", "en/c4-validation.00000.json"),
        ("wiki.train.raw", "wiki.valid.raw wiki.test.raw"),
        ("train_clean.txt", "dev_clean.txt wikiTest.txt newstest2014.txt"),
        ("web.jsonl", "web_eval_small.jsonl heldout.jsonl"),
        ("data-00000-of-00001.arrow", "cache-0a1b.arrow state.json dataset_info.json"),
        ("contest.txt the_test_of_time.txt devil.txt license_to_kill.txt notice.txt", ""),
        ("web/a.jsonl books/a.txt wiki/AA/wiki_00 a.csv b.parquet", ""),
        ("Owl Mouse River Apollo_11", ""),
        ("wiki_00 wiki_01 wiki_02", "thanks"),
        ("a.md b.md c.rst", "README.md"),
        (" ".join(f"udhr.e{letter}" for letter in "abcdefghijklmn"), ""),
    ],
)
def test_only_training_text_is_taken_from_a_folder_or_a_glob(tmp_path, data, others):
    write(tmp_path, *data.split(), *others.split())
    assert find(tmp_path) == [set(data.split()), set(others.split())]
    assert find(tmp_path, "*")[0] == find(tmp_path, "**/*")[0] == set(data.split())
    for name in others.split():
        assert find(tmp_path, name) == [{name}, set()]


def test_a_split_in_a_subfolder_is_taken_only_if_asked_for(tmp_path):
    train, dev, test = names = ["en/train/a.txt", "en/dev/a.txt", "en/split=test/more/a.txt"]
    write(tmp_path, *names)
    for given in ("", "*", "**/*.txt", "en/*/**"):
        assert find(tmp_path, given) == [{train}, {"en/dev", "en/split=test"}]
    assert find(tmp_path, "en/dev")[0] == find(tmp_path, "*/dev*/*")[0] == {dev}
    assert find(tmp_path, "*/*test")[0] == {test}
    assert find(tmp_path, heldout=True)[0] == set(names)


def test_a_folder_without_training_text_says_what_it_has(tmp_path):
    write(tmp_path, "test.jsonl", "README.md")
    with pytest.raises(InputError, match=r"test\.jsonl is a dev or test split\. To read such"):
        find(tmp_path)


def test_a_wrong_text_field_or_a_damaged_part_is_not_passed_over(tmp_path):
    write(tmp_path, "a.jsonl")
    (tmp_path / "thanks.txt").write_text("Thank you.")
    assert find(tmp_path, text_field="body") == [{"a.jsonl"}, {"thanks.txt"}]
    (tmp_path / "a2.jsonl").write_text('{"body": "The owl."}')
    for name in ("b.jsonl", "c.json", "d.parquet"):
        (tmp_path / name).write_text('[{"text": "The o')
    assert find(tmp_path)[0] == {"a.jsonl", "a2.jsonl", "b.jsonl", "c.json", "d.parquet"}


def test_large_text_of_any_kind_is_data(tmp_path):
    (tmp_path / "corpus.en").write_text("The owl hunts.\n" * 80_000)
    write(tmp_path, "thanks.txt")
    assert find(tmp_path) == [{"corpus.en"}, {"thanks.txt"}]


@pytest.mark.parametrize("form", ["train-{:05}-of-00003.parquet", "AA/wiki_{:02}"])
def test_a_missing_part_is_refused_unless_the_others_are_asked_for(tmp_path, form):
    first, second, third = (form.format(n) for n in range(3))
    write(tmp_path, first, third, f"{second}.crdownload")
    for given in ("", "*", form.replace("{:05}", "*").replace("{:02}", "??")):
        with pytest.raises(InputError, match=rf"{Path(second).name} is missing.*--allow_missing"):
            find(tmp_path, given)
    assert find(tmp_path, first, third)[0] == {first, third}
    assert find(tmp_path, third.replace("02", "0[02]"))[0] == {first, third}


def test_the_command_names_what_it_took_and_left(tmp_path, capsys, caplog):
    parts = [f"in/train-0000{n}-of-00003.parquet" for n in (0, 2)]
    write(tmp_path, *parts, "in/validation.jsonl", "in/test.jsonl", "in/README.md")
    (tmp_path / "vocab.txt").write_text("\n".join(TOKENIZER.vocab))
    paths = dict(input="in", heldout="in/valid*", output="out", tokenizer="vocab.txt")
    flags = [f"--{flag}={tmp_path}/{name}" for flag, name in paths.items()]
    with caplog.at_level("INFO"):
        _, result = in_process(capsys, "prepare", *flags, "--allow_missing_parts", "--workers=1")
    assert (result["documents"], result["heldout"]["documents"]) == (30, 10)
    assert result["taken"] == [f"{tmp_path}/{name}" for name in (*parts, "in/validation.jsonl")]
    assert result["passed_over"] == {
        "describes the data": [f"{tmp_path}/in/README.md"],
        "is a dev or test split": [f"{tmp_path}/in/test.jsonl"],
    }
    assert result["unused_fields"] == ["url"]
    assert all(name in caplog.text for name in (*parts, "README.md", "test.jsonl", "'url'"))


def test_a_crowded_folder_is_summed_up():
    paths = [Path(f"/{folder}/{n}") for folder in range(150) for n in range(101)]
    taken = report_files(paths, {})["taken"]
    assert (taken[0], taken[-1]) == ("/0/0 to 100 (101 files)", "and 50 more")


def unknown_file(rng, corpus_suffix):
    def word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 8)))

    prose = " ".join(rng.choices(WORDS, k=20))
    contents = {
        "": prose,
        ".md": sentence_lines(30),
        f".{word()}": rng.choice([sentence_lines(30), rng.randbytes(3_000)]),
        f".{word()}.gz": gzip.compress(prose.encode()),
        ".txt": prose,
        ".json": json.dumps(rng.choice([{word(): 1}, [1, 2]]), indent=rng.choice([None, 2])),
        ".jsonl": json.dumps({word(): prose}),
        ".csv": f"{word()},{word()}\n1,{prose}\n",
    }
    suffix = rng.choice([x for x in contents if (x, corpus_suffix) != (".txt", ".txt")])
    content = contents[suffix]
    name = rng.choice(["", f"{word()}/"]) + word() + suffix
    return name, content.encode() if isinstance(content, str) else content


@pytest.mark.parametrize("suffix", [".txt", ".jsonl", ".parquet"])
def test_an_unknown_file_changes_nothing_and_is_named(tmp_path, caplog, suffix):
    def run(output):
        result = prepare([str(tmp_path / "in")], tmp_path / output, TOKENIZER, workers=1)
        return result.pop("passed_over"), result | {"output": None}

    write(tmp_path / "in", f"a{suffix}", f"b{suffix}")
    (nothing, before), rng = run("out"), random.Random(suffix)
    assert not nothing
    for number in range(40):
        name, content = unknown_file(rng, suffix)
        (path := tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        # The first is tokenized afresh. For the others, "out" would refuse any other input.
        passed_over, after = run("out" if number else "again")
        assert after == before
        assert list(passed_over.values()) == [[str(path)]] and name in caplog.text
        path.unlink()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_records_of_a_test_split_are_no_training_text(tmp_path, caplog, suffix):
    records = [{"text": f"the owl {word}", "split": "train"} for word in WORDS[:6]]
    others = [{"text": "the river", "split": split} for split in ("Test", "validation")]

    def made(name, content, **options):
        path = save(tmp_path / f"{name}.{suffix}", content)
        prepare([str(path)], tmp_path / name, TOKENIZER, ReadOptions(**options), workers=1)
        return Corpus.open(tmp_path / name).fingerprint

    assert made("mixed", others + records) == made("clean", records)
    assert "Passed over 2 records" in caplog.text
    assert made("asked", others + records, all_splits=True) != made("again", records)
