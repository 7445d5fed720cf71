import contextlib
import dataclasses
import os
import pathlib
import shutil
import tempfile

import hypothesis
import pytest

os.environ.update(TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true")
# The tests spend their time compiling for the CPU, and these cut it to a fifth.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--long", action="store_true", help="with --full, also those marked `long`")
    parser.addoption("--gpu", action="store_true", help="run only the tests marked `gpu`")


def pytest_configure(config):
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if config.getoption("--gpu") else "cpu"
    if not hasattr(config, "workerinput"):  # Workers inherit it, and so share compiled steps.
        cache = os.environ["BERT_JAX_CACHE"] = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    import jax

    jax.config.update("jax_num_cpu_devices", 8)  # Not in the environment, which children inherit.


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        opted_in = all(config.getoption(f"--{name}") for name in marks & {"full", "long"})
        return opted_in and ("gpu" in marks) == config.getoption("--gpu")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", autouse=True)
def mesh_size():
    """This process has 8 simulated devices. A run takes the first alone, unless a test asks."""
    import jax

    from bert_jax.parallel import mesh
    from bert_jax.parallel.mesh import MeshShape

    build, size = MeshShape.build, [1]

    def on_the_first(self, devices, *others):
        return build(self, devices[: size[0]] if devices == jax.devices() else devices, *others)

    MeshShape.build = on_the_first
    mesh.local_devices = lambda: jax.local_devices()[: size[0]]
    return size


@pytest.fixture(scope="session", autouse=True)
def reused_steps():
    """Tracing takes most of a micro run, so runs in this process share the steps that are equal."""
    from bert_jax.tasks.objectives.masked_lm import MaskedLM
    from bert_jax.training.programs import Programs

    get, known = Programs._get, {}

    def shared(self, phase, which, lower):
        steps = self.steps
        if type(steps.objective) is not MaskedLM:
            return get(self, phase, which, lower)
        shape = dataclasses.replace(phase, index=0, start=0, stop=0, schedule=None)
        training = (steps.optimizer, steps.parametrization, steps.settings)
        key = (steps.objective, training, steps.mesh, shape, which)
        if key not in known:
            known[key] = get(self, phase, which, lower)
        return known[key]

    Programs._get = shared


@pytest.fixture
def eight_devices(mesh_size):
    @contextlib.contextmanager
    def all_of_them():
        mesh_size[0] = 8
        try:
            yield
        finally:
            mesh_size[0] = 1

    return all_of_them


@pytest.fixture(scope="session")
def data():
    if "BERT_JAX_DATA" not in os.environ:
        pytest.skip("BERT_JAX_DATA does not name a folder of public data; see docs/development.md")
    return pathlib.Path(os.environ["BERT_JAX_DATA"])


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    from tests.support.texts import sentence_lines

    path = tmp_path_factory.mktemp("text") / "documents.txt"
    path.write_text(sentence_lines(60))
    return path


@pytest.fixture(scope="session")
def corpus(text_file, tmp_path_factory):
    from bert_jax.data.prepare import prepare
    from bert_jax.data.prepare.vocabulary import NewVocabulary

    path = tmp_path_factory.mktemp("corpus")
    prepare(
        [str(text_file)], path, NewVocabulary("wordpiece", 120), heldout_fraction=0.1, workers=1
    )
    return path


@pytest.fixture(scope="session")
def unbroken(corpus, tmp_path_factory):
    """The workdir of the micro config, run to its end on one device. Copy it before changing it."""
    from bert_jax.training.run import run_training
    from tests.support.runs import micro_config

    workdir = tmp_path_factory.mktemp("unbroken")
    run_training(micro_config(corpus), workdir)
    return workdir


@pytest.fixture(scope="session")
def bert(unbroken):
    import bert_jax

    return bert_jax.load(unbroken)
