"""Which edits to a part's file change the digest of its code."""

import sys

import pytest

from bert_jax.config.files import import_parts
from bert_jax.config.registry import code_fingerprints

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
