"""A sentence vector for each line of a file, with sentence-transformers: MODEL FILE"""

import pathlib
import sys

import running
from sentence_transformers import SentenceTransformer


def main(name: str, path: str) -> None:
    texts = pathlib.Path(path).read_text("utf-8").splitlines()
    model = SentenceTransformer(name, device="cpu")
    for step in (1, 2):
        model.encode(texts)
        running.report(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
