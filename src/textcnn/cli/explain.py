from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from textcnn._utils.terminal import escape_controls
from textcnn.cli.options import AsJson, ModelPath
from textcnn.cli.terminal import print_json, print_table

if TYPE_CHECKING:
    from textcnn.explain.explanation import Explanation


def explain(
    model_path: ModelPath,
    text: Annotated[str, Argument(metavar="TEXT", help="The text itself, in quotes.")],
    label: Annotated[str | None, Option(help="The label to explain. [default: the likeliest]")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the phrases that push a text towards a label and against it, or its score up and down."""
    from textcnn.explain import explanation
    from textcnn.model import load_model

    found = explanation.explain(load_model(model_path), text, label)
    if as_json:
        print_json(found.to_json())
        return
    print(escape_controls(f"{found.headline}\n"))
    _print_coloured(found)
    shown = found.strongest()
    up, down, total = ("towards", "against", "(logit)") if found.value is None else ("up", "down", "(score)")
    terms = [(span.text, up if span.weight > 0 else down, span.weight) for span in shown]
    if others := len(found.spans) - len(shown):
        terms.append((f"({others:,} more)", "", found.logit - found.bias - sum(span.weight for span in shown)))
    terms += [("(bias)", "", found.bias), (total, "", found.logit)]
    print_table(["phrase", "pushes", "weight"], ([*words, found.signed(weight)] for *words, weight in terms), left=2)


def _print_coloured(found: Explanation) -> None:
    """Black on tints of white, which reads the same on dark and light terminals."""
    from rich.color import Color
    from rich.console import Console
    from rich.style import Style
    from rich.text import Text

    line = Text()
    for piece in found.pieces():
        tint = Color.from_rgb(*(255 + piece.shade * (channel - 255) for channel in piece.color))
        line.append(escape_controls(piece.text), Style(color="black", bgcolor=tint))
    Console(soft_wrap=True).print(line, end="\n\n")
