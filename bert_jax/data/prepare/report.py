"""Reporting which files were taken, and a summary of the new corpus with warnings."""

import collections
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from bert_jax.data.prepare.layouts import LAYOUTS
from bert_jax.storage.files import Path

log = logging.getLogger(__name__)

_LONG_DOCUMENT_TOKENS = 20_000
_MOST_IN_LOG, _MOST_IN_JSON = 20, 100


def report_files(taken: Iterable[Path], passed_over: Mapping[Path, str]) -> dict[str, Any]:
    """Logs the files that are taken and passed over, and returns them for the result."""
    paths, by_reason = dict.fromkeys(taken), collections.defaultdict(list)
    for path, reason in passed_over.items():
        if path not in paths:  # Another input may have named it.
            by_reason[reason].append(path)
    log.info("Taking %s.", ", ".join(_listed(paths, _MOST_IN_LOG)))
    for reason, own in by_reason.items():
        log.warning("Passing over what %s: %s.", reason, ", ".join(_listed(own, _MOST_IN_LOG)))
    return {
        "taken": _listed(paths, _MOST_IN_JSON),
        "passed_over": {why: _listed(own, _MOST_IN_JSON) for why, own in by_reason.items()},
    }


def _listed(paths: Iterable[Path], most: int) -> list[str]:
    """Returns about `most` entries at most. The files of a crowded folder share one."""
    folders = collections.defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    entries: list[str] = []
    for own in folders.values():
        summary = f"{own[0]} to {own[-1].name} ({len(own):,} files)"
        entries += [summary] if len(own) > most else map(os.fspath, own)
    return entries[:most] + ([f"and {len(entries) - most:,} more"] if entries[most:] else [])


def report(manifest: dict[str, Any]) -> None:
    for layout, count in manifest["layouts"].items():
        if layout in LAYOUTS:
            log.info("Read %d file(s) as --layout=%s: %s.", count, layout, LAYOUTS[layout])
    for name, stats in manifest["inputs"].items():
        log.info(
            f"{name}: {stats['tokens']:,} tokens in {stats['documents']:,} documents. "
            f"{stats['heldout_tokens']:,} tokens are held out."
        )
    if unused := manifest["unused_fields"]:
        field = manifest["plan"]["text_field"]
        log.info("The text is in %r. Unused fields: %s.", field, ", ".join(map(repr, unused)))
    if count := manifest["other_splits"]:
        log.warning(f"Passed over {count:,} records whose split is dev or test. See --all_splits.")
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
