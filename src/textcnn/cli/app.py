"""The verbs, as one Typer application."""

import typer

from textcnn.cli import compile, cv, embed, evaluate, explain, export, inspect, paper, predict, serve, suggest, train
from textcnn.cli.options import SectionedCommand, with_groups

app = typer.Typer(
    help="Train a text classifier in seconds, and use it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (train, evaluate, predict, explain, embed, cv, suggest, inspect, export, compile, serve, paper):
    app.command(cls=SectionedCommand)(with_groups(getattr(module, module.__name__.rpartition(".")[2])))
