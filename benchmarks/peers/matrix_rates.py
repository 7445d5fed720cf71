"""Prints as JSON the FLOP/s of a large float32 matmul in each library."""

import json
import timeit

import jax
import numpy as np
import torch

SIZE = 3072


def main() -> None:
    plain = np.random.default_rng(0).random((2, SIZE, SIZE), np.float32)
    in_jax, in_torch = [*jax.device_put(plain)], [*torch.from_numpy(plain)]
    in_onednn = [matrix.to_mkldnn() for matrix in in_torch]
    matmuls = {
        "NumPy": lambda: np.matmul(*plain),
        "XLA": lambda: jax.numpy.matmul(*in_jax).block_until_ready(),
        "PyTorch": lambda: torch.matmul(*in_torch),
        "oneDNN": lambda: torch.nn.functional.linear(*in_onednn),
    }
    seconds = {name: min(timeit.repeat(f, number=1, repeat=10)) for name, f in matmuls.items()}
    print(json.dumps({name: 2 * SIZE**3 / best for name, best in seconds.items()}))


if __name__ == "__main__":
    main()
