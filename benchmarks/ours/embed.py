"""A sentence vector for each line of a file: MODEL FILE"""

import pathlib
import sys

import bert_jax


def main(name: str, path: str) -> None:
    texts, bert = pathlib.Path(path).read_text("utf-8").splitlines(), bert_jax.load(name)
    for step in (1, 2):
        bert.embed(texts)
        print("Step", step, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
