"""Logging a summary of a new corpus, with warnings about its input."""

import logging
from typing import Any

from bert_jax.data.prepare.layouts import LAYOUTS

log = logging.getLogger(__name__)

_LONG_DOCUMENT_TOKENS = 20_000


def report(manifest: dict[str, Any]) -> None:
    for layout, count in manifest["layouts"].items():
        if layout in LAYOUTS:
            log.info("Read %d file(s) as --layout=%s: %s.", count, layout, LAYOUTS[layout])
    for name, stats in manifest["inputs"].items():
        log.info(
            f"{name}: {stats['tokens']:,} tokens in {stats['documents']:,} documents. "
            f"{stats['heldout_tokens']:,} tokens are held out."
        )
    for things in ("files", "documents", "sentences"):
        if count := manifest[f"skipped_{things}"]:
            log.warning("Skipped %d %s that held no text.", count, things)
    if count := manifest["duplicates"]:
        log.info(f"Dropped {count:,} documents that were copies of others.")
    level = logging.WARNING if manifest["unknown_rate"] > 0.01 else logging.INFO
    log.log(level, "%.3f%% of the tokens are [UNK].", 100 * manifest["unknown_rate"])
    _warn_of_few_documents(manifest)


def _warn_of_few_documents(manifest: dict[str, Any]) -> None:
    plan, longest, tokens = manifest["plan"], manifest["longest_document"], manifest["tokens"]
    asked, held = plan["heldout_fraction"], manifest["heldout"]["tokens"] / tokens
    if asked and not plan["heldout"] and held > 2 * asked:
        log.warning(
            f"{held:.0%} of the tokens are held out, not {asked:.0%}, because documents stay "
            "whole. To choose them yourself, pass --heldout=FILES."
        )
    if longest > max(_LONG_DOCUMENT_TOKENS, tokens / 2) or (asked and not held):
        log.warning(
            f"The corpus has only {manifest['documents']:,} document(s), or one that holds most of "
            f"it: the longest has {longest:,} of {tokens:,} tokens. If a file holds many, say "
            "where each begins, as with --document_start='^ ?= [^=]', or pass --layout=lines."
        )
