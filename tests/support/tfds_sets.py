"""Folders that TFDS itself builds, without its usual questions to Google's bucket."""

from unittest import mock

import tensorflow_datasets as tfds


def build_set(folder, set_name, features, config=None, file_format="array_record", **splits):
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = set_name
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name=config),) if config else ()

        def _info(self):
            described = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=described, disable_shuffling=True)

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):
        builder = Builder(data_dir=folder, file_format=file_format)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
        return builder.data_dir
