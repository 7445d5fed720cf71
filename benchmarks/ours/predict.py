"""A classifier's label for each pair of a GLUE file, as a notebook gets it: MODEL MRPC.tsv"""

import pathlib
import sys

import bert_jax


def main(name: str, path: str) -> None:
    rows = [line.split("\t") for line in pathlib.Path(path).read_text("utf-8").splitlines()[1:]]
    bert = bert_jax.load(name)
    for step in (1, 2):
        bert.predict([row[3] for row in rows], [row[4] for row in rows])
        print("Step", step, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
