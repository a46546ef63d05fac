"""The options that `evaluate` and `cv` share, and their scores as they are printed."""

from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn._utils.percent import percent
from textcnn._utils.terminal import escape_controls
from textcnn.cli.terminal import print_table
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Labelled
    from textcnn.evaluation.outcomes import Judged

_SLICES, _CHANGES, _EXAMPLES, _EXCERPT = 30, 5, 3, 100  # What is printed; the JSON has more.


@dataclass(frozen=True)
class Breakdown:
    min_confidence: Annotated[
        float | None, Option(min=0, max=1, help="Show what `predict` does with this threshold: share and precision.")
    ] = None
    by: Annotated[str | None, Option(metavar="COL", help="Also give scores for each value of this column.")] = None

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.by is None else (self.by,)

    def prepare(self, data: Labelled, regression: bool) -> pa.DictionaryArray | None:
        """Each row's slice. Mistakes in the options show here, before any long work."""
        from textcnn.evaluation.slices import slices_of

        if self.min_confidence is not None and regression:
            raise TextCNNError("A model that predicts a score has no confidence. Leave out --min-confidence.")
        if self.min_confidence != self.min_confidence:
            raise TextCNNError("--min-confidence must be a number from 0 to 1.")
        return None if self.by is None else slices_of(data.column(self.by), self.by)

    def scores(self, outcomes: Judged, slices: pa.DictionaryArray | None) -> dict[str, Any]:
        from textcnn.evaluation.outcomes import Outcomes
        from textcnn.evaluation.slices import slice_scores
        from textcnn.evaluation.thresholds import policy, policy_by_class

        scores: dict[str, Any] = {}
        if (level := self.min_confidence) is not None and isinstance(outcomes, Outcomes):
            scores["policy"] = policy(outcomes, level) | {"classes": policy_by_class(outcomes, level)}
        if slices is not None:
            scores |= {"by": self.by, "slices": slice_scores(outcomes, slices, level)}
        return scores


def print_scores(scores: dict[str, Any]) -> None:
    """The long tables first, so that the headline is what stays on the screen."""
    from textcnn.evaluation import wording

    if "classes" in scores:
        policies = scores["policy"]["classes"] if "policy" in scores else repeat(None)
        lines = (
            [row["label"], *wording.class_cells(row, its)]
            for row, its in zip(scores["classes"], policies, strict=False)
        )
        print_table(wording.class_header(scores), lines)
        print()
    if "slices" in scores:
        _print(wording.slice_table(scores, _SLICES))
        if len(scores["slices"]) > _SLICES:
            print(f"These are the {_SLICES} largest of {len(scores['slices']):,} slices. --json gives all.")
        print()
    for level in scores.get("handled", ()):
        reach = wording.why_no_threshold(level)
        if level["rows"]:
            reach = (
                f"{percent(level['share'])} of the rows, with {wording.option(level)} ({level['rows']:,} rows, "
                f"{percent(level['observed'])} right, 95% interval {wording.span(level['interval'])})"
            )
        print(f"At {level['precision']:.0%} precision: {reach}")
    if "policy" in scores:
        print(f"\nWith {wording.option(scores['policy'])}, {wording.policy_sentence(scores['policy'])}")
    parts = [
        f"{title} {wording.shown(name, scores[name], 2)}" for name, title in wording.HEADLINES.items() if name in scores
    ]
    if "classes" in scores:
        print(f"\n{scores['rows']:,} rows: {', '.join(parts)}, calibration error {scores['calibration_error']:.3f}")
    else:
        print(f"{scores['rows']:,} rows: {', '.join(parts)}")
        print(f"Always guessing the median gives MAE {wording.number(scores['constant_mae'])}.")
    if scores["empty_texts"]:
        fate = "left out of the errors" if "mae" in scores else "counted as unlabelled"
        print(f"Empty texts, which get no prediction and are {fate}: {scores['empty_texts']:,}.")


def print_comparison(scores: dict[str, Any], other: dict[str, Any], our_name: str, other_name: str) -> None:
    """`other` holds the other model's `paired_scores`, and perhaps the classes and rows that changed."""
    from textcnn.evaluation import wording

    if len(changed := wording.change_table(other, _CHANGES)) > 1:
        print()
        _print(changed)
    for kind, examples in other.get("examples", {}).items():
        if examples:
            print(escape_controls(f"\n{our_name} is {kind} on {other[kind]:,} rows, such as:"))
            lines = (
                [
                    each["row"],
                    " ".join(each["text"][:_EXCERPT].split()) + "…" * (len(each["text"]) > _EXCERPT),
                    *(wording.labels(each[name]) for name in ("label", "prediction", "other")),
                ]
                for each in examples[:_EXAMPLES]
            )
            print_table(["row", "text", "label", "prediction", "other's"], lines, left=5)
    print()
    _print(wording.comparison_table(scores, other, our_name, other_name))
    print(escape_controls(wording.verdict(scores, other, our_name, other_name)))


def _print(table: list[list[str]]) -> None:
    print_table(table[0], table[1:])
