"""The records as tables, and the tables as Markdown and LaTeX."""

import re
from dataclasses import dataclass
from statistics import fmean

from tabulate import LATEX_ESCAPE_RULES, tabulate

from textcnn.paper.experiments import REMOVALS, Record
from textcnn.paper.pretrained import GOOGLE_NEWS
from textcnn.paper.published import Statistics

# What the public files give where they differ from Table 1.
_PUBLIC_VOCABULARIES = {"SST-2": 16188, "Subj": 21322, "CR": 5339}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    left: int  # The columns before this one are aligned left, the others right.

    def markdown(self) -> str:
        notes = re.sub(r"[\\`*|<\[&]|(?<!\w)_", r"\\\g<0>", " ".join(self.notes))  # They name the user's vectors.
        return f"**{self.title}**\n\n{self._body('pipe')}\n\n{notes}"

    def latex(self) -> str:
        """Needs no package."""
        caption = " ".join([f"{self.title}.", *self.notes]).translate(str.maketrans(LATEX_ESCAPE_RULES))
        body = re.sub(r"(?<= )-(?=\d)", "$-$", self._body("latex"))
        lines = [r"\begin{table}", r"\centering\small", body, rf"\caption{{{caption}}}", r"\end{table}"]
        return "\n".join(lines).replace("±", r"$\pm$")

    def _body(self, style: str) -> str:
        alignment = ["left"] * self.left + ["right"] * (len(self.header) - self.left)
        return tabulate(self.rows, self.header, style, colalign=alignment, disable_numparse=True)


def statistics_table(records: list[Record]) -> Table:
    def figures(statistics: Record) -> list[str]:
        return [
            f"{statistics[name]:,}" if statistics[name] is not None else "CV" if name == "test" else "-"
            for name in Statistics._fields
        ]

    rows, known, unknown = [], [], []
    for record in records:
        rows += [[record["dataset"], "here", *figures(record)], ["", "paper", *figures(record["paper"])]]
        differing = [name for name, value in record["paper"].items() if name != "pretrained" and record[name] != value]
        if differing == ["vocabulary"] and record["vocabulary"] == _PUBLIC_VOCABULARIES.get(record["dataset"]):
            known.append(f"{record['dataset']} {record['vocabulary'] - record['paper']['vocabulary']:+}")
        elif differing:
            unknown.append(record["dataset"])
    notes = ["Length is the mean number of words. CV is 10-fold cross-validation."]
    if known:
        notes.append(
            f"The vocabulary is a few words off ({', '.join(known)}): the author's published cleaning gives these "
            "counts on the public files. His code reads only MR, so his copies of the others cannot be compared."
        )
    if unknown:
        notes.append(f"The files of {', '.join(unknown)} are not the paper's, so accuracies cannot be compared.")
    header = ["Data", "", "Classes", "Length", "Rows", "Vocabulary", "Pretrained", "Test"]
    return Table("Table 1: the data sets", header, rows, notes + _vector_notes(records), left=2)


def accuracy_table(records: list[Record]) -> Table:
    rows = []
    for variant, cells in _by_variant(records).items():
        for cell in cells:
            spread = "-" if cell["spread"] is None else f"±{_points(cell['spread'])}"
            runs = f"{len(cell['accuracies'])} {cell['over']}" if cell["spread"] is not None else "1 seed"
            rows.append([variant, cell["dataset"], runs, _points(cell["accuracy"]), spread, *_beside_paper([cell])])
        if len(cells) > 1:
            rows.append([variant, "Mean", "", _points(_mean(cells, "accuracy")), "", *_beside_paper(cells)])
    header = ["Variant", "Data", "Runs", "Accuracy", "Spread", "Paper", "Difference"]
    notes = ["Accuracy is the mean of the runs, in percent, and spread their standard deviation."]
    return Table("Table 2: accuracy", header, rows, notes + _training_notes(records), left=3)


def regularization_table(records: list[Record]) -> Table:
    def lost(cells: list[Record], name: str) -> str:
        parts = [cell["without"][name] for cell in cells]
        text = _points(-_mean(parts, "loss"), "+")
        if any(part["standard_error"] is None for part in parts):
            return text
        return f"{text} ±{_points(sum(part['standard_error'] ** 2 for part in parts) ** 0.5 / len(parts))}"

    rows = []
    for variant, cells in _by_variant(records).items():
        groups = {cell["dataset"]: [cell] for cell in cells} | ({"Mean": cells} if len(cells) > 1 else {})
        for name, group in groups.items():
            rows.append([variant, name, _points(_mean(group, "accuracy")), *(lost(group, each) for each in REMOVALS)])
    header = ["Variant", "Data", "Accuracy", "No dropout", "No max-norm", "Neither"]
    notes = [
        "Accuracy in percent with both, and its change in points without them, ± the standard error over paired runs.",
        "The paper says that dropout adds 2% to 4%.",
    ]
    return Table("Dropout and max-norm", header, rows, notes + _training_notes(records), left=2)


def _by_variant(records: list[Record]) -> dict[str, list[Record]]:
    return {first["variant"]: [each for each in records if each["variant"] == first["variant"]] for first in records}


def _mean(records: list[Record], name: str) -> float:
    return fmean(record[name] for record in records)


def _points(share: float, sign: str = "") -> str:
    return f"{100 * share:{sign}z.1f}"


def _beside_paper(cells: list[Record]) -> list[str]:
    return [_points(_mean(cells, "paper")), _points(_mean(cells, "difference"), "+")]


def _training_notes(records: list[Record]) -> list[str]:
    return [f"Each run is the best of {records[0]['epochs']} epochs on the dev rows.", *_vector_notes(records)]


def _vector_notes(records: list[Record]) -> list[str]:
    return [
        "The pretrained vectors are GoogleNews, as in the paper."
        if source == GOOGLE_NEWS
        else f"The vectors of {source} stand in for the paper's GoogleNews vectors."
        for source in {record["vectors"] for record in records} - {None}
    ]
