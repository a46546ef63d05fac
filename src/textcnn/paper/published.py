"""The figures in the paper."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from textcnn.errors import TextCNNError


class Statistics(NamedTuple):
    """A row of Table 1."""

    classes: int
    length: int  # The mean, in words.
    rows: int
    vocabulary: int
    pretrained: int | None  # Words of the vocabulary that have a pretrained vector.
    test: int | None  # None under cross-validation.


TABLE_1 = {
    "MR": Statistics(2, 20, 10662, 18765, 16448, None),
    "SST-1": Statistics(5, 18, 11855, 17836, 16262, 2210),
    "SST-2": Statistics(2, 19, 9613, 16185, 14838, 1821),
    "Subj": Statistics(2, 23, 10000, 21323, 17913, None),
    "TREC": Statistics(6, 10, 5952, 9592, 9125, 500),
    "CR": Statistics(2, 19, 3775, 5340, 5046, None),
    "MPQA": Statistics(2, 3, 10606, 6246, 6083, None),
}
DATASETS = tuple(TABLE_1)
TABLE_2 = {
    variant: dict(zip(DATASETS, accuracies, strict=True))
    for variant, accuracies in {
        "rand": (0.761, 0.450, 0.827, 0.896, 0.912, 0.798, 0.834),
        "static": (0.810, 0.455, 0.868, 0.930, 0.928, 0.847, 0.896),
        "non-static": (0.815, 0.480, 0.872, 0.934, 0.936, 0.843, 0.895),
        "multichannel": (0.811, 0.474, 0.881, 0.932, 0.922, 0.850, 0.894),
    }.items()
}


def chosen(given: Iterable[str], known: Sequence[str], kind: str) -> list[str]:
    """The given names, spelled and ordered as in the paper. Case and hyphens do not matter."""

    def plain(name: str) -> str:
        return name.lower().replace("-", "")

    wanted = {plain(name): name for name in given}
    if strangers := [name for key, name in wanted.items() if key not in map(plain, known)]:
        raise TextCNNError(f"The paper has no {kind} {strangers[0]!r}. Choose from {', '.join(known)}.")
    return [name for name in known if plain(name) in wanted]
