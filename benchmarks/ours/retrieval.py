"""The scores of a search in BEIR's layout, with reading and compiling: MODEL FOLDER"""

import sys

import bert_jax


def main(name: str, folder: str) -> None:
    bert = bert_jax.load(name)
    print("Step 1", flush=True)
    print(bert.evaluate("retrieval", folder), file=sys.stderr)
    print("Step 2", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
