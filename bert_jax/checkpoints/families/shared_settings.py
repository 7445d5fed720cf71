"""The settings of a config.json that transformers reads in the code that all families share."""

from typing import Any

# What the reader of a model's folder follows, whatever the family.
FOLLOWED = frozenset(
    {"model_type", "architectures", "id2label", "problem_type", "tie_word_embeddings"}
)

# The only value that each may have. Any other would change the outputs.
REQUIRED: dict[str, Any] = {
    "auto_map": None,  # Classes in the folder's own code, which is never run.
    "configuration_files": None,  # Other files that replace config.json.
    "fusion_config": None,
    "is_causal": False,
    "per_layer_config": None,
    "pruned_heads": None,
    "quantization_config": None,
    "transformers_weights": None,  # Another name for the file of weights.
}

HARMLESS = frozenset(
    {
        # Notes on where the model came from.
        *("_commit_hash", "_name_or_path", "name_or_path", "transformers_version"),
        # How the same numbers are computed. Our precision is that of `load`'s dtype.
        *("attn_implementation", "chunk_size_feed_forward", "distributed_config", "dtype"),
        *("experts_implementation", "gradient_checkpointing", "torch_dtype", "use_cache"),
        # Which of them are returned.
        *("output_attentions", "output_hidden_states", "return_dict", "tie_last_hidden_states"),
        # The tokenizer, id2label and the weights' shapes say the same.
        *("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "label2id", "num_labels"),
        # How new weights start, and dropout that a run sets for itself.
        *("init_std", "initializer_factor", "attention_dropout", "classifier_dropout"),
        # Read only for kinds of layer that a family follows or refuses itself, if it has them.
        *("attention_chunk_size", "head_dim", "is_encoder_decoder", "layer_types"),
        *("partial_rotary_factor", "rope_parameters", "rope_scaling", "rope_theta"),
        "sliding_window",
    }
)
