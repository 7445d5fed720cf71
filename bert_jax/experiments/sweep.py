"""Doing an experiment's runs, one after another. The same call again goes on where it stopped."""

import dataclasses
import functools
import logging
import os
import random
import time
from collections.abc import Callable
from typing import Any

import jax

from bert_jax.checkpoints.sources import current_fingerprint, open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.behavior import NEWEST
from bert_jax.config.checks import model_keys
from bert_jax.config.registry import code_fingerprints
from bert_jax.config.schema import value_at
from bert_jax.errors import BertJaxError, Diverged, InputError, Interrupted, Preempted
from bert_jax.experiments.manifest import write_manifest
from bert_jax.experiments.plan import RUNS, Parent, Plan, Run
from bert_jax.experiments.probe_columns import read_scores, scores_path
from bert_jax.experiments.run_keys import stated_values
from bert_jax.experiments.stale_runs import alterations
from bert_jax.inference.loaded import LoadedBert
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
Fingerprinter = Callable[[str], str | None]  # from a model's source to its fingerprint


def list_runs(plan: Plan) -> list[dict[str, Any]]:
    variants: dict[str, dict[str, None]] = {name: {} for name in plan.runs}
    for trial in (trial for trial in plan.trials if trial.run in plan.runs):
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
        for probe in plan.probes.values():
            probe.read()
        if hosts.is_leader():
            write_manifest(plan, folder, name)
    fingerprint = functools.cache(current_fingerprint)
    states: dict[str, str] = {}
    errors: dict[str, tuple[int, str]] = {}

    def attempt(name: str, work: Callable[..., None], *arguments: Any) -> str:
        signals.raise_if_signalled_late()
        state, code, message = _attempt(name, lambda: work(*arguments, folder, fingerprint))
        if state == FAILED:
            errors[name] = code, message
        return state

    for model, source in plan.given_models.items():
        attempt(f"The probes of {source}", _probe, plan, model)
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
            states[run.name] = attempt(run.name, _train, run, f"{number} of {len(runs)}")
            if states[run.name] == FINISHED and plan.probes:
                attempt(f"The probes of {run.name}", _probe, plan, run.name)
    if errors:
        raise _summary_of(errors, list(states.values()))
    return {"runs": [entry | {"state": states[entry["name"]]} for entry in list_runs(plan)]}


def check_sweep(plan: Plan, workdir: files.PathLike, paths: str) -> dict[str, Any]:
    """Writes nothing. `paths` says which may be read: all, local, buckets or none."""
    given = {f"data.{key}": path for key, path in plan.experiment.data.items() if path}
    sources = {run.config.init_from for run in plan.runs.values()} - {None}
    sources |= set(plan.given_models.values())
    given |= {f"eval.{p.name}.path": p.path for p in plan.probes.values() if p.path}
    given |= {f"init_from={source}": source for source in sorted(sources)}
    paths = dry_run.skip_forbidden_buckets(paths, [workdir, *given.values()])
    folder, is_readable = files.as_path(workdir), dry_run.check_workdir_path(workdir, paths)
    runs = _with_data(plan, folder if is_readable else None, paths)
    for probe in plan.probes.values():
        if probe.path is None or dry_run.may_read(probe.path, paths):
            probe.read()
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


def _train(run: Run, position: str, folder: files.Path, fingerprint: Fingerprinter) -> None:
    with hosts.together():
        is_done = hosts.is_leader() and _is_done(run, folder, fingerprint)
    if not hosts.exchange(is_done)[0]:
        log.info("Run %s: %s", position, run.name)
        run_training(run.config_in(folder), folder / RUNS / run.name)


def _probe(plan: Plan, model: str, folder: files.Path, fingerprint: Fingerprinter) -> None:
    """Stores the scores that a finished run, or a given model, lacks. Every host computes them."""
    steps = {variant.name: variant.step for variant in plan.experiment.variants}
    trials = (trial for trial in plan.trials if trial.is_probed and trial.run == model)
    due = {(steps[t.variant], plan.probes[t.column].digest): plan.probes[t.column] for t in trials}
    load = functools.lru_cache(1)(lambda source: LoadedBert(open_model(source)))
    with hosts.together():
        for (step, digest), probe in due.items():
            source = plan.given_models.get(model) or os.fspath(Parent(model, step).path_in(folder))
            path = scores_path(folder, model, step, digest)
            if probe.can_reuse_scores and read_scores(path, fingerprint(source)):
                continue
            log.info("Probing %s: %s", source, probe.name)
            record = probe.score(load(source))
            if hosts.is_leader():
                files.make_dir(path.parent)
                files.write_json(path, record)


def _attempt(name: str, work: Callable[[], None]) -> tuple[str, int, str]:
    """Its state, and if it failed the exit code and the message. All hosts get the leader's."""
    outcome = FINISHED, 0, ""
    try:
        work()
    except (Preempted, Interrupted):
        raise
    except InUse:
        outcome = ELSEWHERE, 0, ""
    except Exception as error:
        if jax.process_count() > 1 and not getattr(error, "on_all_hosts", False):
            raise  # The hosts are out of step. Starting again brings them back.
        log.error("%s failed: %s", name, error, exc_info=not isinstance(error, BertJaxError))
        outcome = FAILED, getattr(error, "exit_code", 1), str(error)[:400]
    return tuple(hosts.exchange(outcome)[0])


def _is_done(run: Run, folder: files.Path, fingerprint: Fingerprinter) -> bool:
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
