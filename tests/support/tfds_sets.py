"""Folders that TFDS itself builds, without its usual questions to Google's bucket."""

from unittest import mock

import tensorflow_datasets as tfds


def build_set(folder, name, features, config=None, file_format="array_record", **splits):
    with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):
        return tfds.dataset_builders.store_as_tfds_dataset(
            name=name,
            config=config,
            version="1.0.0",
            features=tfds.features.FeaturesDict(features),
            split_datasets={split: list(enumerate(rows)) for split, rows in splits.items()},
            data_dir=folder,
            file_format=file_format,
            disable_shuffling=True,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        ).data_dir
