"""The flags of the verbs that take a trained model."""

from absl import flags


def define_dtype(values: flags.FlagValues) -> None:
    meaning = "Of the matmuls. bfloat16 is less exact, and several times as fast on a TPU or GPU."
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], meaning, flag_values=values)


def define_model(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "model",
        None,
        "A workdir, one checkpoint in it, an exported folder or a Hugging Face name.",
        flag_values=values,
        required=True,
    )
