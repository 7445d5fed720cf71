"""The flag of every verb that takes a trained model."""

from absl import flags


def define_model(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "model",
        None,
        "A workdir, one checkpoint in it, an exported folder or a Hugging Face name.",
        flag_values=values,
        required=True,
    )
