"""Which edits to a part's file change the digest of its code."""

import importlib
import os
import subprocess
import sys

import jax
import pytest

import bert_jax
from bert_jax.config.code_digest import Code
from bert_jax.config.files import import_parts
from bert_jax.config.registry import code_fingerprints
from tests.support.runs import micro_config

MAIN = """
import functools
import numpy as np
from flax import linen as nn
from jax.nn import relu as act
import digest_neighbour
from bert_jax.config import COUNT
from bert_jax.parts import Mlp, key, register

TABLE = {"a": (1, np.arange(3))}

class Base(Mlp):
    offset = 2
    @property
    def width(self):
        return 7

@register("digested")
class Mine(Base):
    '''A docstring.'''
    size: int = key(3, COUNT, "Words.")

    @nn.compact
    def __call__(self, x: int, context, gain=1.5):
        return act(helper(x)) * TABLE["a"][0] + digest_neighbour.shift(x) + twice(x)  # a comment

def helper(x):
    return [x + 11 for _ in range(2)]

twice = functools.partial(lambda k, x: k * x, 21)

def unrelated():
    return 5
"""
NEIGHBOUR = "def shift(x):\n    return x - 31\n\n\ndef unused():\n    return 41\n"


@pytest.fixture
def digest(tmp_path):
    def of(old="", new=""):
        assert old in MAIN + NEIGHBOUR
        (tmp_path / "digested.py").write_text(MAIN.replace(old, new))
        (tmp_path / "digest_neighbour.py").write_text(NEIGHBOUR.replace(old, new))
        sys.modules.pop("digest_neighbour", None)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            patch.setattr(sys, "dont_write_bytecode", True)
            import_parts(str(tmp_path / "digested.py"))
        (tmp_path / "digested.py").write_text("An edit after the import is not what runs.")
        return code_fingerprints({"model": {"mlp": "digested"}})["the code of model.digested"]

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + 11", "x - 11"),
        ("return 7", "return 8"),
        ("offset = 2", "offset = 3"),
        ("gain=1.5", "gain=2.5"),
        ("arange(3)", "arange(4)"),
        ("import relu", "import gelu"),
        ("x - 31", "x - 32"),
        ("k * x, 21", "k * x, 22"),
        ("k * x, 21", "k + x, 21"),
    ],
)
def test_an_edit_to_what_the_part_runs_is_a_change(digest, old, new):
    assert digest() != digest(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ("'''A docstring.'''", ""),
        ("x: int", "x: float"),
        ("return 5", "return 6"),
        ("return 41", "return 42"),
        ('"Words."', '"Other words."'),
        ("import functools", "\n\nimport functools"),
    ],
)
def test_any_other_edit_is_none(digest, old, new):
    assert digest() == digest(old, new)


HEADER = """
import dataclasses, enum, functools, types
import jax, numpy as np
from flax import linen as nn
from ml_collections import ConfigDict
"""
PART = """
class Part(nn.Module):
    @nn.compact
    def __call__(self, x):
        {}
        return x
"""
SUB = "class Sub(nn.Module):\n  def __call__(self, x):\n    'Words.'\n    return x * {}\n"
F = "def f(x):\n  'Words.'\n  return x * VALUE\n"
# Each case is what a file defines, and the line of the part that uses it.
VALUES = {
    "global": ("S = VALUE", "x *= S"),
    "decorator": (
        "def scaled(f):\n  return functools.wraps(f)(lambda x: f(x) * VALUE)\n"
        "@scaled\ndef f(x): return x",
        "x = f(x)",
    ),
    "decorated call": (
        "def scaled(f):\n  return lambda self, x: f(self, x) * VALUE\n"
        "class Sub(nn.Module):\n  @scaled\n  def __call__(self, x): return x",
        "x = Sub()(x)",
    ),
    "custom_vjp": (
        "@jax.custom_vjp\ndef f(x): return x\n"
        "f.defvjp(lambda x: (x, None), lambda _, g: (g * VALUE,))",
        "x = f(x)",
    ),
    "custom_jvp": (
        "@jax.custom_jvp\ndef f(x): return x\nf.defjvps(lambda t, y, x: t * VALUE)",
        "x = f(x)",
    ),
    "jit": ("@jax.jit\n" + F, "x = f(x)"),
    "vmap": ("@jax.vmap\n" + F, "x = f(x)"),
    "checkpoint": ("@jax.checkpoint\n" + F, "x = f(x)"),
    "cached function": ("@functools.cache\n" + F, "x *= f(1)"),
    "initializer": ("I = nn.initializers.normal(VALUE)", "x *= self.param('a', I, (3,))"),
    "library layer": ("D = nn.Dense(VALUE)", "x *= D.features"),
    "namespace": ("S = types.SimpleNamespace(s=VALUE)", "x *= S.s"),
    "ConfigDict": ("S = ConfigDict({'a': {'s': VALUE}})", "x *= S.a.s"),
    "remat": (SUB.format("VALUE") + "R = nn.remat(Sub)", "x = R()(x)"),
    "lifted jit": (SUB.format("VALUE") + "R = nn.jit(Sub)", "x = R()(x)"),
    "lifted argument": (SUB.format(1) + "R = nn.vmap(Sub, axis_size=VALUE)", "R"),
    "import in a method": ("", "from digest_helper import f; x = f(x)"),
    "import from a folder": ("", "import digest_folder.helper; x = digest_folder.helper.f(x)"),
    "cycle": ("class N: pass\nn = N(); n.me = n; n.s = [VALUE]; n.s.append(n.s)", "x *= n.s[0]"),
    "slots": ("@dataclasses.dataclass(slots=True)\nclass N:\n  s: int\nn = N(VALUE)", "x *= n.s"),
    "factory": (
        "@dataclasses.dataclass\nclass N:\n"
        "  s: list = dataclasses.field(default_factory=lambda: [VALUE])",
        "x *= N().s[0]",
    ),
    "enum": ("class K(enum.Enum):\n  A = VALUE", "x *= K.A.value"),
    "set": ("S = {'a', 'b', abs, lambda: VALUE, lambda: 1}", "x *= len(S)"),
    "random key": ("K = jax.random.key(VALUE)", "x *= jax.random.normal(K)"),
}
STATES = {
    "list": ("L = []", "alias = L; alias.append(x)"),
    "cache": ("C = {}", "C.setdefault(x.shape, x)"),
    "array": ("A = np.zeros(2)", "A[0] += 1"),
    "counter": ("N = 0", "global N; N += 1"),
    "lazy global": ("", "global T; T = 1"),
    "set by a callback": (
        "N = 0\nclass C:\n  def on_end(self):\n    global N; N += 1\nhooks = {'end': C().on_end}",
        "globals()['hooks']['end'](); x *= N",
    ),
    "namespace's counter": ("S = types.SimpleNamespace(n=0)", "S.n += 1; S.last = x"),
    "ConfigDict's counter": ("S = ConfigDict({'n': 0, 'm': 0})", "S.n += 1; S['m'] += 1"),
    "class's counter": ("class C:\n  n = 0\n  def __init__(self): C.n += 1", "C()"),
    "object": ("class C:\n  def add(self): self.n = self.m = 1\nc = C(); c.n = 0", "c.add()"),
    "closure": (
        "def make(n):\n  def add():\n    nonlocal n; n += 1\n  return add\nadd = make(0)",
        "add()",
    ),
    "default": ("def f(x, seen=[]): seen.append(x)", "f(x)"),
    "module's counter": ("import digest_helper as h; h.N = 0", "h.N += 1; h.last = 1"),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a part's file and its helpers to a new folder, and imports the part."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("digest_")]:
            del sys.modules[name]

    def module(definitions, line, value=2, words="Words."):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        (folder / "digest_folder").mkdir(parents=True)
        part = HEADER + definitions + PART.format(line)
        for name, text in {"part": part, "helper": F, "folder/helper": F}.items():
            text = text.replace("VALUE", str(value)).replace("Words.", words)
            (folder / f"digest_{name}.py").write_text(text)
        forget()
        monkeypatch.setattr(sys, "path", [str(folder), *path])
        return importlib.import_module("digest_part")

    path = list(sys.path)
    yield module
    forget()


def digest_of(module):
    return Code(module.Part, {}).digest()


@pytest.mark.parametrize("case", VALUES)
def test_an_edited_value_is_a_change_and_a_moved_file_is_none(write, case):
    first = digest_of(write(*VALUES[case]))
    assert first == digest_of(write(*VALUES[case], words="Other words."))
    assert first != digest_of(write(*VALUES[case], value=3))


@pytest.mark.parametrize("case", VALUES | STATES)
def test_running_a_part_is_no_change(write, case):
    module = write(*(VALUES | STATES)[case])
    code = Code(module.Part, {})
    before = code.digest()
    jax.eval_shape(module.Part().init, jax.random.key(0), jax.numpy.ones(3))
    assert code.digest() == digest_of(module) == before


def test_another_process_has_the_same_digests(write):
    modules = [write(*case) for case in (VALUES | STATES).values()]
    script = """
import sys
import bert_jax
from bert_jax.config.code_digest import Code
for folder in sys.argv[1:]:
    sys.path.insert(0, folder)
    print(Code(__import__("digest_part").Part, {}).digest())
    sys.modules.pop("digest_part"), sys.modules.pop("digest_helper", None)
"""
    command = [sys.executable, "-c", script, *(os.path.dirname(m.__file__) for m in modules)]
    there = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert there.split() == [digest_of(write(*case)) for case in (VALUES | STATES).values()]


@pytest.mark.parametrize(
    ("case", "statement"),
    [
        ("global", "S = {}"),
        ("namespace", "S.s = {}"),
        ("ConfigDict", "S.a.s = {}"),
        ("slots", "n.s = {}"),
        ("initializer", "I = nn.initializers.normal({})"),
    ],
)
def test_an_assignment_in_a_notebook_is_a_change(write, case, statement):
    module = write(*VALUES[case])
    code = Code(module.Part, {})
    before = code.digest()
    exec(statement.format(50), vars(module))
    assert code.digest() != before
    exec(statement.format(2), vars(module))
    assert code.digest() == before


def test_a_global_with_the_name_of_an_attribute_does_not_count(write):
    case = "size = VALUE", "x *= x.size"
    assert digest_of(write(*case)) == digest_of(write(*case, value=3))


def test_an_edited_helper_is_a_change_once_it_is_reloaded(write):
    module = write("import digest_helper", "x = digest_helper.f(x)")
    code = Code(module.Part, {})
    before = code.digest()
    with open(module.digest_helper.__file__, "w") as file:
        file.write(F.replace("VALUE", "50"))
    assert code.digest() == before
    importlib.reload(module.digest_helper)
    assert code.digest() != before


NOTEBOOK = """
from bert_jax.parts import Attention, register

SCALE, CALLS, SHAPES = 1, 0, []

@register("counted")
class Counted(Attention):
    def attend(self, x, context):
        global CALLS
        CALLS += 1
        SHAPES.append(x.shape)
        heads, probabilities = super().attend(x, context)
        return SCALE * heads, probabilities
"""


def test_a_notebook_goes_on_with_its_counters_but_not_with_another_scale(corpus, tmp_path, caplog):
    notebook = {"__name__": "__main__"}
    exec(NOTEBOOK, notebook)
    changes = {"curriculum.fractions": (1, 0), "train.steps": 2, "model.attention": "counted"}
    config = micro_config(corpus, changes)
    for _ in range(2):
        bert_jax.train(config, tmp_path / "run")
    bert_jax.load(tmp_path / "run")
    assert notebook["CALLS"] and "other code" not in caplog.text
    notebook["SCALE"] = 50
    with pytest.raises(bert_jax.InputError, match=r"the code of model\.counted"):
        bert_jax.train(config, tmp_path / "run")
