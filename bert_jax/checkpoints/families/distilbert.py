"""DistilBERT: no segments, and a pooler with ReLU that only classifiers have."""

from typing import ClassVar

from bert_jax.checkpoints.families.family import TASK_CLASSES, Family


class DistilBert(Family):
    model_type, name, prefix = "distilbert", "DistilBert", "distilbert"
    config_keys: ClassVar = {
        "num_layers": "n_layers",
        "hidden_size": "dim",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "init_scale": "initializer_range",
    }
    fixed: ClassVar = {"num_segments": 0, "pooler": "relu"}
    aliases: ClassVar = {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    }
    defaults: ClassVar = {"hidden_dim": 3072}
    # Sinusoids are stored with the weights, like any other table of positions.
    harmless: ClassVar = frozenset({"sinusoidal_pos_embds", "qa_dropout", "seq_classif_dropout"})
    modules: ClassVar = {
        "embeddings/tokens": "embeddings.word_embeddings",
        "embeddings/positions": "embeddings.position_embeddings",
        "embeddings/norm": "embeddings.LayerNorm",
        "attention/query": "transformer.layer.{}.attention.q_lin",
        "attention/key": "transformer.layer.{}.attention.k_lin",
        "attention/value": "transformer.layer.{}.attention.v_lin",
        "attention/output": "transformer.layer.{}.attention.out_lin",
        "attention_norm": "transformer.layer.{}.sa_layer_norm",
        "feed_forward/expand": "transformer.layer.{}.ffn.lin1",
        "feed_forward/contract": "transformer.layer.{}.ffn.lin2",
        "feed_forward_norm": "transformer.layer.{}.output_layer_norm",
        "pooler/dense": "pre_classifier",
        "mlm": "vocab_projector",
        "mlm/dense": "vocab_transform",
        "mlm/norm": "vocab_layer_norm",
        **dict.fromkeys(("classifier", "choice", "tagger"), "classifier"),
        "span": "qa_outputs",
    }
    classes: ClassVar = {
        (): "Model",
        ("mlm",): "ForMaskedLM",
        **{(head,): name for head, name in TASK_CLASSES.items()},
    }
    tied: ClassVar = {"vocab_projector.weight": "embeddings.word_embeddings.weight"}
