"""A made-up search in BEIR's layout. A query and its documents share a word."""

import json
import random

from tests.support.tasks import ANIMALS, PLACES, filler

TOPICS = (*ANIMALS, *PLACES)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def beir_folder(folder, documents=20, queries=30):
    """Document n and query n are about topic n % 5. Every third query is in the test split."""
    rng = random.Random(0)
    (folder / "qrels").mkdir(parents=True)

    def text(n):
        return " ".join([*[TOPICS[n % 5]] * 2, *filler(rng, 3), *["old"] * (n // 5)])

    rows = ({"_id": f"d{n}", "title": TOPICS[n % 5], "text": text(n)} for n in range(documents))
    write_lines(folder / "corpus.jsonl", rows)
    write_lines(
        folder / "queries.jsonl", ({"_id": f"q{n}", "text": text(n)} for n in range(queries))
    )
    for split, remainders in (("train", (1, 2)), ("test", (0,))):
        lines = [
            f"q{q}\td{d}\t{1 + (d < 5)}\n"
            for q in range(queries)
            for d in range(documents)
            if q % 3 in remainders and q % 5 == d % 5
        ]
        (folder / f"qrels/{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    return folder


def texts_of(folder, name):
    rows = map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())
    return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows}


def lists_file(path, count=16):
    """Distinct texts, with a positive, two negatives and a teacher's scores for each query."""
    rng = random.Random(0)
    texts = sorted({" ".join(filler(rng, 9)) for _ in range(8 * count)})
    rng.shuffle(texts)
    rows = [
        {
            "query": texts.pop(),
            "pos": [texts.pop()],
            "neg": [texts.pop(), texts.pop()],
            "pos_scores": [rng.uniform(0, 4)],
            "neg_scores": [rng.uniform(-4, 1), rng.uniform(-4, 1)],
        }
        for _ in range(count)
    ]
    return write_lines(path, rows), rows
