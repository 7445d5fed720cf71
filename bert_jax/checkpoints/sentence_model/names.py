"""The names that sentence-transformers has for our values, and the settings that it reads."""

from bert_jax.checkpoints.known_settings import KnownSettings

MODEL_FILE = "config_sentence_transformers.json"

# Each pooling's name in `pooling_mode`, and its older switch. Switches are joined in this order.
POOLINGS = {
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "sqrt_mean": ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    "weighted_mean": ("weightedmean", "pooling_mode_weightedmean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
ACTIVATIONS = {
    "none": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "silu": "torch.nn.modules.activation.SiLU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
}


def spellings(*activations: str) -> dict[str, str]:
    """Maps both of PyTorch's paths for each activation to our name."""
    paths = {ACTIVATIONS[ours]: ours for ours in activations}
    return paths | {f"torch.nn.{path.rpartition('.')[2]}": ours for path, ours in paths.items()}


MODEL = KnownSettings(
    followed={
        "prompts": dict,
        "default_prompt_name": str,
        "truncate_dim": int,
        "similarity_fn_name": str,
        "activation_fn": str,
    },
    harmless=("__version__", "requirements", "keep_in_fp32_modules"),
    restricted={
        "model_type": ("SentenceTransformer", "CrossEncoder"),
        "similarity_fn_name": ("cosine", "dot", "euclidean", "manhattan"),
    },
    allows_others=True,
)
_ON_THE_TEXTS_VECTOR = dict.fromkeys(
    ("module_input_name", "module_output_name"), ("sentence_embedding",)
)
# Of the modules that may follow the encoder, by their class.
MODULES = {
    "Pooling": KnownSettings(
        followed={
            "pooling_mode": str | list,
            **{switch: bool for _, switch in POOLINGS.values()},
            "include_prompt": bool,
        },
        harmless=("embedding_dimension", "word_embedding_dimension"),
    ),
    "Dense": KnownSettings(
        followed={"out_features": int, "bias": bool, "activation_function": str},
        harmless=("in_features",),  # The weight's shape is checked instead.
        restricted={
            "activation_function": tuple(spellings(*ACTIVATIONS)),
            "use_residual": (False,),
            **dict.fromkeys(("init_weight", "init_bias"), ()),
            **_ON_THE_TEXTS_VECTOR,
        },
    ),
    "Normalize": KnownSettings(followed={}, restricted=_ON_THE_TEXTS_VECTOR),
    "Dropout": KnownSettings(followed={}, harmless=("dropout",)),
}
