"""The tasks of a search: training vectors, scoring a retriever, and reranking."""
