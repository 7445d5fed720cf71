"""A frozen encoder's vectors, computed once and kept on this machine's disk for later runs.

Each layer is one file, named by the weights and the inputs, so runs that read different layers or
train different heads share what they can.
"""

import contextlib
import dataclasses
import functools
import logging
import pathlib
from collections.abc import Sequence

import jax
import numpy as np
import tqdm
from humanize import naturalsize
from jax.sharding import Mesh
from jaxtyping import Float, Int

from bert_jax.checkpoints import store
from bert_jax.checkpoints.saved_model import fingerprint_of
from bert_jax.data.inputs import Input
from bert_jax.evaluation.forward import Wanted, run_model
from bert_jax.model import Bert
from bert_jax.model.weights import Params
from bert_jax.parallel import hosts, sharding
from bert_jax.storage import files
from bert_jax.tasks.finetuning import Finetuning
from bert_jax.tasks.stage import Stage

log = logging.getLogger(__name__)

_ABANDONED_SECONDS = 24 * 3600


def attach_frozen_features(
    task: Stage, mesh: Mesh, inherited: Params, checkpoint: files.Path | None
) -> None:
    """Gives every input its vectors, if the encoder is frozen. A resumed run has a `checkpoint`."""
    if isinstance(task, Finetuning) and task.objective.frozen():
        params = store.read_model(checkpoint).params if checkpoint else inherited
        task.attach_features(
            functools.partial(_with_features, task.objective.model(), params, mesh)
        )


def _with_features(
    module: Bert, params: Params, mesh: Mesh, inputs: Sequence[Input]
) -> list[Input]:
    """The inputs, each with its vectors at the layers that `module` reads."""
    sides = module.readout.side_encoders(module.arch)
    encoders = [(module.arch, params), *((arch, params[name]) for name, arch in sides.items())]
    starts = np.cumsum([0, *map(len, inputs)])
    tables = [
        _cached_layers(Bert(arch, heads=()), weights, mesh, inputs, starts, module.readout.layers)
        for arch, weights in encoders
    ]
    by_layer = list(zip(*tables, strict=True))
    return [
        dataclasses.replace(
            sequence, features=[[t[start:stop] for t in layer] for layer in by_layer]
        )
        for sequence, start, stop in zip(inputs, starts, starts[1:], strict=False)
    ]


def _cached_layers(
    encoder: Bert,
    params: Params,
    mesh: Mesh,
    inputs: Sequence[Input],
    starts: Int[np.ndarray, " inputs"],
    layers: Sequence[int],
) -> list[Float[np.ndarray, "tokens h"]]:
    """Each layer's vectors for all the inputs end to end, from the cache, which it fills."""
    params = {part: params[part] for part in ("embeddings", "encoder")}
    # The key covers the program, so that an edited layer does not find the old layer's features.
    program = jax.jit(encoder.apply).lower({"params": params}, np.zeros((1, 8), np.int32)).as_text()
    text = [
        np.concatenate([sequence.ids for sequence in inputs]),
        [s.b_start for s in inputs],
        starts,
    ]
    key = fingerprint_of(
        [params, np.frombuffer(program.encode(), np.uint8), *map(np.asarray, text)]
    )
    folder = pathlib.Path(files.cache_dir()) / "features" / key
    paths = {n: folder / f"layer_{n + encoder.arch.num_layers + 1}.npy" for n in layers}
    # All hosts compute together, so all compute whatever one of them lacks.
    lacking = hosts.exchange([number for number, path in paths.items() if not path.exists()])
    if missing := {number: paths[number] for of_host in lacking for number in of_host}:
        _fill_cache(encoder, params, mesh, inputs, starts, dict(sorted(missing.items())))
    else:
        log.info("Reusing the frozen features in %s.", folder)
    return [np.asarray(np.load(paths[number], mmap_mode="r")) for number in layers]


def _fill_cache(
    encoder: Bert,
    params: Params,
    mesh: Mesh,
    inputs: Sequence[Input],
    starts: Int[np.ndarray, " inputs"],
    paths: dict[int, pathlib.Path],
) -> None:
    folder, shape = next(iter(paths.values())).parent, (int(starts[-1]), encoder.arch.hidden_size)
    size = len(paths) * shape[0] * shape[1] * 4
    with hosts.together():
        files.make_dir(files.Path(folder))
        files.remove_partial_files(files.Path(folder), _ABANDONED_SECONDS)
        cure = "Set BERT_JAX_CACHE to a folder on a larger disk, or read fewer readout.layers."
        files.check_room(files.Path(folder), size, "the frozen features", cure)
    log.info(f"Computing {naturalsize(size)} of frozen features into {folder}.")
    with contextlib.ExitStack() as stack:
        outputs = {
            n: stack.enter_context(files.atomic_writer(files.Path(p))) for n, p in paths.items()
        }
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        for file in outputs.values():
            np.lib.format.write_array_header_1_0(file, header)
            first_byte = file.tell()
        placed = sharding.place(params, sharding.weight_shardings(encoder.param_specs(), mesh))
        results = run_model(encoder, placed, inputs, Wanted(layers=tuple(paths)), mesh)
        for index, result in tqdm.tqdm(results, total=len(inputs), leave=False, disable=None):
            for number, file in outputs.items():
                file.seek(first_byte + int(starts[index]) * shape[1] * 4)
                file.write(result.layers[number].astype("<f4").tobytes())
