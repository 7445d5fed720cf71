"""Doing an experiment's runs, one after another. The same call again goes on where it stopped."""

import dataclasses
import functools
import logging
import random
import time
from collections.abc import Callable
from typing import Any

import jax

from bert_jax.checkpoints.sources import current_fingerprint, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.behavior import NEWEST
from bert_jax.config.checks import model_keys
from bert_jax.config.registry import code_fingerprints
from bert_jax.config.schema import value_at
from bert_jax.errors import BertJaxError, Diverged, InputError, Interrupted, Preempted
from bert_jax.experiments.manifest import write_manifest
from bert_jax.experiments.plan import RUNS, Plan, Run, stated_values
from bert_jax.experiments.stale_runs import alterations
from bert_jax.parallel import hosts
from bert_jax.storage import files
from bert_jax.storage.lock import InUse
from bert_jax.training import dry_run
from bert_jax.training.callbacks import signals
from bert_jax.training.run import run_training
from bert_jax.training.setup import set_up, stage_of
from bert_jax.training.workdir import Workdir
from bert_jax.training.workdir.provenance import changed_contents
from bert_jax.training.workdir.start import StartFlags

log = logging.getLogger(__name__)

FINISHED, ELSEWHERE, WAITING, FAILED = "finished", "running elsewhere", "waiting", "failed"


def list_runs(plan: Plan) -> list[dict[str, Any]]:
    variants: dict[str, dict[str, None]] = {name: {} for name in plan.runs}
    for trial in plan.trials:
        for name in (trial.run, *(parent.run for parent in plan.runs[trial.run].parents.values())):
            variants[name][trial.variant] = None
    return [
        {
            "name": run.name,
            "verb": stage_of(run.config).verb,
            "variants": list(variants[run.name]),
            "needs": [parent.run for parent in run.parents.values()],
            "config": stated_values(run.config),
        }
        for run in plan.runs.values()
    ]


def sweep(plan: Plan, workdir: files.PathLike, name: str) -> dict[str, Any]:
    """Runs that another machine has locked are left to it, with those that need them."""
    hosts.join()
    folder = files.as_path(workdir)
    with hosts.together():
        runs = _with_data(plan, folder)
        if hosts.is_leader():
            write_manifest(plan, folder, name)
    fingerprint = functools.cache(current_fingerprint)
    states: dict[str, str] = {}
    errors: dict[str, tuple[int, str]] = {}
    for second_round in (False, True):
        if second_round and ELSEWHERE in states.values():
            # Two machines that reach for a run at the same moment can both give way.
            time.sleep(random.uniform(1, 10))
        for number, run in enumerate(runs, 1):
            if states.get(run.name) in (FINISHED, FAILED):
                continue
            if any(states[parent.run] != FINISHED for parent in run.parents.values()):
                states[run.name] = WAITING
                continue
            signals.raise_if_signalled_late()
            states[run.name], code, message = _attempt(
                run, folder, fingerprint, f"{number} of {len(runs)}"
            )
            if states[run.name] == FAILED:
                errors[run.name] = code, message
    if errors:
        raise _summary_of(errors, list(states.values()))
    return {"runs": [entry | {"state": states[entry["name"]]} for entry in list_runs(plan)]}


def check_sweep(plan: Plan, workdir: files.PathLike, paths: str) -> dict[str, Any]:
    """Writes nothing. `paths` says which may be read: all, local, buckets or none."""
    given = {f"data.{key}": path for key, path in plan.experiment.data.items() if path}
    sources = {run.config.init_from for run in plan.runs.values()} - {None}
    given |= {f"init_from={source}": source for source in sorted(sources)}
    paths = dry_run.skip_forbidden_buckets(paths, [workdir, *given.values()])
    folder, is_readable = files.as_path(workdir), dry_run.check_workdir_path(workdir, paths)
    runs = _with_data(plan, folder if is_readable else None, paths)
    for source in sources:
        if dry_run.may_read(source, paths):
            open_tokenizer(source)
    fingerprint = functools.cache(current_fingerprint)
    if is_readable and all(dry_run.may_read(path, paths) for path in given.values()):
        for run in runs:
            begun = Workdir(folder / RUNS / run.name)
            if begun.provenance() and not _is_done(run, folder, fingerprint):
                set_up(run.config_in(folder), begun, StartFlags())
    return dry_run.summary(given, paths, is_readable)


def _attempt(
    run: Run, folder: files.Path, fingerprint: Callable[[str], str | None], position: str
) -> tuple[str, int, str]:
    """Its state, and if it failed the exit code and the message. All hosts get the leader's."""
    outcome = FINISHED, 0, ""
    try:
        with hosts.together():
            is_done = hosts.is_leader() and _is_done(run, folder, fingerprint)
        if not hosts.exchange(is_done)[0]:
            log.info("Run %s: %s", position, run.name)
            run_training(run.config_in(folder), folder / RUNS / run.name)
    except (Preempted, Interrupted):
        raise
    except InUse:
        outcome = ELSEWHERE, 0, ""
    except Exception as error:
        is_shared = isinstance(error, InputError | Diverged)
        if jax.process_count() > 1 and not is_shared:
            raise  # The hosts are out of step. Starting again brings them back.
        log.error("%s failed: %s", run.name, error, exc_info=not isinstance(error, BertJaxError))
        outcome = FAILED, getattr(error, "exit_code", 1), str(error)[:400]
    return tuple(hosts.exchange(outcome)[0])


def _is_done(run: Run, folder: files.Path, fingerprint: Callable[[str], str | None]) -> bool:
    """Any other run is started. If it blew up, or what it was made from changed, it says so."""
    workdir, config = Workdir(folder / RUNS / run.name), run.config_in(folder)
    if altered := alterations(workdir, run.settings):
        raise InputError(
            f"{run.name} was trained with other settings than this sweep's. Move it out of "
            f"{folder / RUNS}, or delete it, and sweep again. It differs in {altered}"
        )
    stored = workdir.provenance()
    if stored is None or not workdir.is_finished() or workdir.has_blown_up():
        return False
    code = code_fingerprints(stored.config)
    models = {key: fingerprint(name) for key in model_keys() if (name := value_at(config, key))}
    changes = changed_contents(stored.fingerprints, {**run.fingerprints, **models, **code})
    return not changes and code.keys() <= stored.fingerprints.keys()


def _with_data(plan: Plan, folder: files.Path | None, paths: str = "all") -> list[Run]:
    """Reads all the data now, and not after days of pre-training."""
    runs, read = [], {}
    for run in plan.runs.values():
        config, kind = run.config, stage_of(run.config)
        key = kind.collection(config)
        hint = f" To do without it: --config.skip={config.task}" if config.task else ""
        if key and config.data.path is None and config.data.train is None:
            if (path := plan.experiment.data.get(key)) is None:
                raise InputError(f"{run.name} needs --config.data.{key}.{hint}")
            path += f"/{config.task}" if path == "tfds:glue" else ""
            config = checked(config, {"data.path": path})
        if folder and (stored := Workdir(folder / RUNS / run.name).stored_config()):
            config = checked(config, {"behavior_version": stored.behavior_version})
        reading = (config.task, config.behavior_version or NEWEST, repr(config.data))
        path = config.data.path or config.data.train
        if reading not in read and (path is None or dry_run.may_read(path, paths)):
            try:
                read[reading] = kind.check_data(config)
            except InputError as error:
                raise InputError(f"For {run.name}, {error}{hint}") from None
        runs.append(dataclasses.replace(run, config=config, fingerprints=read.get(reading, {})))
    return runs


def _summary_of(errors: dict[str, tuple[int, str]], states: list[str]) -> BertJaxError:
    """With an exit code that lets the launcher try again only if that could help."""
    codes = {code for code, _ in errors.values()}
    kind = BertJaxError if 1 in codes else InputError if InputError.exit_code in codes else Diverged
    listed = "".join(f"\n  {name}: {message}" for name, (_, message) in errors.items())
    return kind(
        f"{states.count(FINISHED)} run(s) finished, {states.count(WAITING)} could not start, "
        f"and {len(errors)} failed:{listed}"
    )
