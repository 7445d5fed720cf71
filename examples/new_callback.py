"""A callback: scoring the model on minimal pairs while it trains (Warstadt et al., 2020).

In each pair the first sentence is grammatical and the second is not. The share of pairs whose first
sentence the model finds likelier goes into the metrics, and the run may stop when that is enough.

    bert-jax pretrain --config=new_callback.py --config.data.path=CORPUS --workdir=RUN
"""

from ml_collections import ConfigDict

from bert_jax.config import COUNT, POSITIVE
from bert_jax.configs import pretrain
from bert_jax.parts import Callback, Run, key, register

PAIRS = [
    ("The river is wide.", "The river are wide."),
    ("These laws were passed.", "These laws was passed."),
    ("This nation has a duty.", "These nation has a duty."),
    ("We have built a bridge.", "We has built a bridge."),
    ("She will go to the city.", "She will goes to the city."),
    ("It was an old house.", "It was a old house."),
]


@register("grammar")
class Grammar(Callback):
    every: int = key(500, COUNT, "Steps between calls. The last step always gets one.")
    enough: float | None = key(None, POSITIVE, "Stop the run at this accuracy, in percent.")

    def after_step(self, run: Run) -> None:
        bert = run.model()  # It is what `bert_jax.load` would give for this step.
        good, bad = (bert.score(sentences) for sentences in zip(*PAIRS, strict=True))
        accuracy = 100 * (good > bad).mean()
        run.log({"grammar_accuracy": accuracy, "grammar_margin": (good - bad).mean()})
        if self.enough is not None and accuracy >= self.enough:
            run.stop()


def get_config(variant: str = "demo") -> ConfigDict:
    config = pretrain.get_config(variant)
    config.train.callbacks = ("grammar",)
    return config
