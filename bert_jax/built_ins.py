"""The list of built-in features. Importing a module registers its parts and its config keys.

To remove a feature, delete its files and its line here. Heads, readouts and released families are
listed in the same way, in the `__init__.py` of their packages.
"""

# ruff: noqa: F401
import bert_jax.data.pretraining.corpora
import bert_jax.evaluation.heldout_mlm
import bert_jax.evaluation.linear_probes
import bert_jax.evaluation.minimal_pairs
import bert_jax.evaluation.retrieval
import bert_jax.tasks.objectives.deberta_v3
import bert_jax.tasks.objectives.diffusion
import bert_jax.tasks.objectives.gpt_bert
import bert_jax.tasks.objectives.masked_lm
import bert_jax.tasks.objectives.replaced_tokens
import bert_jax.tasks.objectives.two_rates
import bert_jax.tasks.retrieval.contrast
import bert_jax.tasks.retrieval.rerank
import bert_jax.tasks.retrieval.retriever
import bert_jax.tasks.supervised.choice
import bert_jax.tasks.supervised.classification
import bert_jax.tasks.supervised.glue
import bert_jax.tasks.supervised.multi_label
import bert_jax.tasks.supervised.spans
import bert_jax.tasks.supervised.tagging
import bert_jax.training.callbacks.trackers
import bert_jax.training.distillation
import bert_jax.training.lora
import bert_jax.training.muon
import bert_jax.training.parametrization.completep
import bert_jax.training.run
import bert_jax.training.twin
