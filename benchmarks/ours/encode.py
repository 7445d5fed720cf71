"""The last layer for each line of a file, as a notebook gets it: MODEL FILE [DTYPE]"""

import pathlib
import sys

import bert_jax


def main(name: str, path: str, dtype: str = "float32") -> None:
    texts = pathlib.Path(path).read_text("utf-8").splitlines()
    bert = bert_jax.load(name, dtype=dtype)
    for step in (1, 2):
        bert.encode(texts)
        print("Step", step, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
