"""Finding the settings with which a run's steps are fastest on the devices at hand.

The search changes one thing at a time, and keeps a change if the whole run gains by it. Every host
takes part, and all take the same decisions.
"""

import dataclasses
import logging
import math
import time
from typing import Any

import jax
from ml_collections import ConfigDict

from bert_jax.config.checks import checked
from bert_jax.config.curriculum import Phase, phases_of
from bert_jax.config.files import as_flag
from bert_jax.config.schema import flatten
from bert_jax.errors import InputError
from bert_jax.experiments.tuning.candidates import Candidate, moves
from bert_jax.experiments.tuning.trial import Result, Trial, Unusable, on_all_hosts
from bert_jax.parallel import hosts, sharding
from bert_jax.storage import files
from bert_jax.tasks.pretraining import check_batches_split
from bert_jax.training.compilation_cache import compilation_cache_for
from bert_jax.training.setup import build_mesh, set_up
from bert_jax.training.sharded_steps import Steps
from bert_jax.training.workdir.start import StartFlags

log = logging.getLogger(__name__)

RESULT = "tune.json"
_WORTH_A_CHANGE = 0.97  # A smaller gain may be the noise of timing.


@dataclasses.dataclass
class Attempt:
    """One candidate in one phase."""

    length: int
    settings: dict[str, Any]
    seconds: float = math.inf
    verdict: str = "right"


def tune(
    config: ConfigDict, minutes: float, workdir: files.PathLike | None = None
) -> dict[str, Any]:
    """Returns the flags of the fastest settings, and every attempt. A workdir gets a copy."""
    hosts.join()
    folder = files.cache_dir() if workdir is None else files.as_path(workdir)
    with compilation_cache_for(config, folder):
        outcome = Search(config, minutes).run()
    log.info("%s\nThe fastest: %s", _table(outcome["attempts"]), " ".join(outcome["flags"]))
    if workdir is not None and hosts.is_leader():
        files.make_dir(folder)
        files.write_json(folder / RESULT, outcome)
    return outcome


class Search:
    def __init__(self, config: ConfigDict, minutes: float) -> None:
        self._deadline = time.monotonic() + 60 * minutes
        with hosts.together():
            self._stage, sources, mesh, _ = set_up(config, None, StartFlags(), jax.devices())
            assert mesh is not None
            self._stage.load_data(sources.start_fingerprint)
            self._config, self._given = self._stage.config, sources.take_params(self._stage)
            self._usual = Steps(self._stage.objective, self._config, mesh)
        self._phases, self._default = phases_of(self._config), Candidate.of(self._usual)
        self._attempts: dict[Any, Attempt] = {}
        self._plain: dict[int, Result] = {}  # by the phase's index

    def run(self) -> dict[str, Any]:
        plain = self._fitted(self._default.plain())
        best = start = self._fitted(self._default, or_else=plain)
        is_complete = True
        for move in moves(self._usual):
            if hosts.exchange(time.monotonic() > self._deadline)[0]:
                is_complete = False
                break
            candidate = move(best)
            if self._run_seconds(candidate) < _WORTH_A_CHANGE * self._run_seconds(best):
                best = candidate
        # The best of many timings flatters, so the winner must win again.
        times = {x: self._run_seconds(x, again=best != start) for x in (start, best)}
        best = min(times, key=times.__getitem__)
        if not is_complete:
            log.warning("The time ran out before every setting was tried. See --minutes.")
        return {
            "flags": self._flags(best),
            "run_seconds": times[best],
            "default_run_seconds": times[start] if start == self._default else None,
            "is_complete": is_complete,
            "attempts": [self._row(attempt) for attempt in self._attempts.values()],
        }

    def _fitted(self, candidate: Candidate, or_else: Candidate | None = None) -> Candidate:
        """The candidate, with as much more accumulation and remat as each phase needs to fit."""
        for phase in self._phases:
            for leaner in candidate.leaner(phase, self._usual.mesh.size):
                if (verdict := self._attempt(leaner, phase).verdict) != "does not fit":
                    break
            if verdict != "right":
                if or_else is None:
                    raise InputError(
                        f"The plain step of length {phase.seq_length} {verdict}, so no other can "
                        "be checked. If it lacks memory, raise mesh.fsdp or mesh.tensor."
                    )
                return or_else
            candidate = leaner
        return candidate

    def _run_seconds(self, candidate: Candidate, again: bool = False) -> float:
        """Of all the run's steps. It is infinite if the candidate is unusable in any phase."""
        total = 0.0
        for phase in self._phases:
            if (seconds := self._attempt(candidate, phase).seconds) == math.inf:
                return math.inf
            if again:
                seconds = self._trial(candidate, phase).seconds()
            total += (phase.stop - phase.start) * seconds
        return total

    def _attempt(self, candidate: Candidate, phase: Phase) -> Attempt:
        settings = candidate.of_phase(phase)
        if (known := self._attempts.get(name := (phase.index, *settings.items()))) is not None:
            return known
        attempt = self._attempts[name] = Attempt(phase.seq_length, settings)
        try:
            result = (trial := self._trial(candidate, phase)).result()
            plain = self._plain.setdefault(phase.index, result)  # The plain step comes first.
            if mismatch := hosts.exchange(result.mismatch(plain, self._usual.dtype))[0]:
                raise Unusable(mismatch)
            attempt.seconds = trial.seconds()
        except Unusable as error:
            attempt.verdict = str(error)
        log.info("%s", _table([self._row(attempt)]).splitlines()[-1])
        return attempt

    def _trial(self, candidate: Candidate, phase: Phase) -> Trial:
        """None is kept, as its program would take memory from the later ones."""
        steps = on_all_hosts(lambda: self._steps_of(candidate))
        return Trial(self._stage, steps, phase, self._given)

    def _steps_of(self, candidate: Candidate) -> Steps:
        config = checked(self._config, candidate.changes())
        mesh = build_mesh(config, phases_of(config), jax.devices())
        check_batches_split(config, sharding.batch_shards(mesh))
        return Steps(self._stage.objective, config, mesh)

    def _flags(self, best: Candidate) -> list[str]:
        """Those that differ from the config. The mesh is always named, as its default may move."""
        usual = (
            flatten(self._config) | dict(self._default.keys) | {"mesh.fsdp": 0, "mesh.tensor": 0}
        )
        return [as_flag(key, value) for key, value in best.changes().items() if value != usual[key]]

    def _row(self, attempt: Attempt) -> dict[str, Any]:
        usual = self._default.of_phase(self._phases[0]) | {"accumulation": 1, "remat": False}
        return {
            "seq_length": attempt.length,
            "changes": {k: x for k, x in attempt.settings.items() if x != usual.get(k)},
            "step_seconds": attempt.seconds if attempt.verdict == "right" else None,
            "verdict": attempt.verdict,
        }


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [f"{'length':>6} {'ms a step':>10}  settings"]
    for row in sorted(rows, key=lambda row: row["seq_length"]):
        seconds, changes = row["step_seconds"], row["changes"].items()
        time_taken = "" if seconds is None else f"{1e3 * seconds:.2f}"
        settings = " ".join(f"{key}={value}" for key, value in changes) or "the config's own"
        verdict = "" if seconds else f": {row['verdict']}"
        lines.append(f"{row['seq_length']:>6} {time_taken:>10}  {settings}{verdict}")
    return "\n".join(lines)
