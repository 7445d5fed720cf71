"""Small made-up tasks that a micro model can learn by heart, in each kind's file layout."""

import csv
import json
import random

from bert_jax.config import checked, flatten
from bert_jax.config.files import load_config
from tests.support.texts import WORDS

ANIMALS, PLACES = ("owl", "mouse"), ("river", "forest", "village")
FILLER = [word for word in WORDS if word not in (*ANIMALS, *PLACES)]


def filler(rng, most=6):
    return rng.choices(FILLER, k=rng.randint(1, most))


def write_table(path, header, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def classify_file(path, count=48, seed=0):
    rng = random.Random(seed)
    labels = [PLACES[n % 3] for n in range(count)]
    rows = [(" ".join([*filler(rng), label, *filler(rng)]), label.upper()) for label in labels]
    return write_table(path, ("text", "label"), rows)


def swag_file(path, count=48, seed=0):
    rng, rows = random.Random(seed), []
    for number in range(count):
        endings = [" ".join(filler(rng, 2)) for _ in range(4)]
        endings[number % 4] += " owl"
        rows.append((number, " ".join(filler(rng, 3)), "the", *endings, number % 4))
    header = ("", "sent1", "sent2", "ending0", "ending1", "ending2", "ending3", "label")
    return write_table(path, header, rows)


def squad_file(path, count=48, seed=0, unanswerable=True):
    rng, paragraphs = random.Random(seed), []
    for number in range(count):
        before, answer = " ".join(filler(rng, 12)) + " ", f"Owl  {rng.choice(PLACES)}"
        answers = [] if unanswerable and number % 4 == 0 else [(answer, len(before))]
        question = {
            "id": f"q{number}",
            "question": "the keeper",
            "answers": [{"text": text, "answer_start": start} for text, start in answers],
        }
        context = f"{before}{answer if answers else ''} {' '.join(filler(rng))}"
        paragraphs.append({"context": context, "qas": [question]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


def conll_file(path, count=48, seed=0):
    rng, lines = random.Random(seed), []
    for number in range(count):
        lines += ["-DOCSTART- -X- O", ""] if number % 4 == 0 else []
        entity = [("Owl", "I-WHO")] if number % 2 else [("Mouse", "I-AT"), ("River", "I-AT")]
        tagged = [*((word, "O") for word in filler(rng)), *entity, ("and", "O")]
        lines += [*(f"{word} NN {tag}" for word, tag in tagged), ""]
    path.write_text("\n".join(lines))
    return path


def pairs_file(path, count=48, seed=0):
    """Partners share a word. Every other row has a hard negative."""
    rng = random.Random(seed)
    rows = [
        (*(" ".join([*filler(rng, 2), word, word]) for _ in "ab"), "old" * (n % 2))
        for n, word in enumerate(rng.choices((*ANIMALS, *PLACES), k=count))
    ]
    return write_table(path, ("anchor", "positive", "negative"), rows)


def scored_pairs_file(path, count=60, seed=1):
    rng, rows = random.Random(seed), []
    for number in range(count):
        a, b = rng.sample((*ANIMALS, *PLACES), 2)
        words = (a, a) if number % 2 else (a, b)
        rows.append((*(" ".join([*filler(rng, 2), w, w]) for w in words), number % 2))
    return write_table(path, ("sentence1", "sentence2", "score"), rows)


FILES = {
    "classify": (classify_file, "train.csv"),
    "swag": (swag_file, "train.csv"),
    "squad2": (squad_file, "train-v2.0.json"),
    "ner": (conll_file, "eng.train"),
}


# From about every other seed, the micro model never tells two of `classify_file`'s classes apart.
FITTING_SEED = {"seed": 4}


def task_file(task, folder, **options):
    write, name = FILES[task.partition(":")[0]]
    return write(folder / name, **options)


def task_config(task, model, file, changes=()):
    settings = {
        "init_from": model and str(model),
        "data.train": str(file),
        "data.dev": str(file),
        "curriculum.seq_lengths": (32,),
        "train.batch_size": 16,
        "train.learning_rate": 5e-3,
        "train.steps": 150,
        "eval.every": 150,
    }
    return checked(load_config(f"finetune:{task}"), settings | dict(changes))


def flags_for(config):
    """The command line for a config that `task_config` made."""
    recipe = flatten(load_config(f"finetune:{config.task}"))
    changed = {name: value for name, value in flatten(config).items() if value != recipe[name]}
    return [f"--config=finetune:{config.task}", *(f"--config.{k}={v}" for k, v in changed.items())]
