"""A folder in BEIR's layout, as the peers take it."""

import json
import pathlib


def read(folder: str, split: str) -> tuple[dict[str, str], dict[str, str], dict[str, set[str]]]:
    """Returns the queries and the documents by id, and each judged query's relevant documents."""

    def texts(name: str) -> dict[str, str]:
        rows = map(json.loads, pathlib.Path(folder, name).read_text("utf-8").splitlines())
        return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows}

    relevant: dict[str, set[str]] = {}
    for line in pathlib.Path(folder, "qrels", f"{split}.tsv").read_text().splitlines()[1:]:
        query, document, _ = line.split("\t")
        relevant.setdefault(query, set()).add(document)
    return texts("queries.jsonl"), texts("corpus.jsonl"), relevant
