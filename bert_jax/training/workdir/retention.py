"""Which checkpoints a run saves, and which of them it keeps."""

from collections.abc import Collection, Sequence

from bert_jax.checkpoints import store
from bert_jax.config.kinds import COUNT, NATURAL
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.training.workdir.folder import Workdir, has_steps_left


@settings("train", Scope.RESUMABLE)
class Retention:
    checkpoint_every: int = key(5_000, COUNT, "Steps between checkpoints.")
    keep_last: int = key(3, COUNT, "How many of the newest checkpoints are kept.")
    keep_every: int = key(
        100_000, NATURAL, "Also save and keep every multiple of this step. 0: none."
    )

    def is_due(self, step: int) -> bool:
        return step % self.checkpoint_every == 0 or self._is_milestone(step)

    def expired(self, steps: Sequence[int], protected: Collection[int]) -> list[int]:
        """Those of the ascending `steps` that may be deleted."""
        older = steps[: -self.keep_last]
        return [step for step in older if not (step in protected or self._is_milestone(step))]

    def kept_for_good(self, steps: Sequence[int], protected: Collection[int]) -> list[int]:
        """Each checkpoint lists them, so that a later start keeps them under any keys."""
        return [step for step in steps if step in protected or self._is_milestone(step)]

    def protected_steps(self, workdir: Workdir) -> set[int]:
        """The steps from earlier starts of a run that this start may not delete.

        They are those that ended the run or were its model then, and those that were kept under
        keys that keep more than these do.
        """
        steps, protected, descriptions = workdir.steps(), set(), []
        for step in steps:
            try:
                descriptions.append(description := workdir.description(step))
            except InputError:  # A damaged step is left for the user to judge.
                protected.add(step)
                continue
            then, so_far = read(Retention, description["config"]), [n for n in steps if n <= step]
            protected.update(then.kept_for_good(so_far, description.get("kept", ())))
            if then.keep_last > self.keep_last:
                protected.update(so_far)
            if not step or not has_steps_left(description, description["config"]):
                protected |= {step, store.best_of(descriptions)}
        return protected

    def _is_milestone(self, step: int) -> bool:
        return bool(self.keep_every) and step % self.keep_every == 0
