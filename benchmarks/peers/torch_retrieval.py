"""The scores of a search in BEIR's layout, with sentence-transformers: MODEL FOLDER"""

import sys

import beir_files
import running
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator


def main(name: str, folder: str) -> None:
    model = SentenceTransformer(name, device="cpu")
    running.report(1)
    print(InformationRetrievalEvaluator(*beir_files.read(folder, "test"))(model), file=sys.stderr)
    running.report(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
