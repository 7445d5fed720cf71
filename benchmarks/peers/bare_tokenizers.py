"""One call of `encode_batch` on wikiextractor's paragraphs, already in memory: MODEL FOLDER"""

import bz2
import pathlib
import sys

import tokenizers


def main(name: str, folder: str) -> None:
    paths = sorted(pathlib.Path(folder).rglob("*.bz2"))
    lines = (
        line for path in paths for line in bz2.decompress(path.read_bytes()).decode().split("\n")
    )
    paragraphs = [line for line in lines if line and not line.startswith(("<doc ", "</doc>"))]
    tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    print("Step 1", flush=True)
    encoded = tokenizer.encode_batch(paragraphs, add_special_tokens=False)
    print("Step 2 gave", len(encoded), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
