"""mteb's SciFact task, with its data from a folder in BEIR's layout and not from the hub."""

import csv
import json


def mteb_scores(encoder, folder):
    import datasets
    import mteb

    def table(name):
        rows = map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())
        return [{"id": x["_id"], **{k: x[k] for k in ("title", "text") if k in x}} for x in rows]

    judged = {}
    with (folder / "qrels/test.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            judged.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
    split = {
        "corpus": datasets.Dataset.from_list(table("corpus")),
        "queries": datasets.Dataset.from_list([x for x in table("queries") if x["id"] in judged]),
        "relevant_docs": judged,
        "top_ranked": None,
    }
    task = mteb.get_task("SciFact")
    task.dataset, task.data_loaded = {"default": {"test": split}}, True
    result = mteb.evaluate(encoder, task, cache=None, co2_tracker=False, show_progress_bar=False)
    return result.task_results[0].scores["test"][0]
