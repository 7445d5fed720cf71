"""The shipped configs. Once installed, `configs/pretrain.py:base` is also `pretrain:base`."""
