"""A run's place in its data, which lets it go on after its length, batch or mixture has changed."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Position:
    """Each checkpoint stores one. The default is the start of a run."""

    step: int = 0
    phase_starts: Sequence[int] = ()  # of the phases that have begun
    shuffle: int = -1  # Numbers the current phase's shuffle. Each later phase takes the next.
    rows: int = 0  # that the current phase has trained on
    # By fingerprint: the number that chooses a corpus's own shuffle, and the rows taken from it.
    corpora: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)


def corpus_names(fingerprints: Sequence[str]) -> list[str]:
    """The keys of `Position.corpora`. A corpus that is listed again gets a prime."""
    return [name + "'" * fingerprints[:n].count(name) for n, name in enumerate(fingerprints)]
