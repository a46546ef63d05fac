"""Arguments and groups of options that several verbs share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from textcnn.errors import TextCNNError
from textcnn.settings import Settings

if TYPE_CHECKING:
    pass

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A file that `textcnn train` wrote.")]
Data = Annotated[list[str], Argument(metavar="DATA...", help="Files or folders; - is standard input.")]
OptionalData = Annotated[
    list[str] | None, Argument(metavar="[DATA]...", help="Files or folders. [default: standard input]")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Verbatim = Annotated[
    bool, Option("--verbatim", help="Do not escape CSV cells that a spreadsheet would run as formulas.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed and data give the same model.")]


@dataclass(frozen=True)
class Machine:
    threads: Annotated[int | None, Option(min=1, help="[default: all cores]")] = None
    device: Annotated[str, Option(help="cpu; or through PyTorch: cuda, cuda:N, torch-cpu.")] = "cpu"

    def __post_init__(self) -> None:
        import pyarrow

        from textcnn.backends import check_device

        check_device(self.device)
        if self.threads:
            pyarrow.set_cpu_count(self.threads)
            pyarrow.set_io_thread_count(self.threads)


def _network(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="The network", **more)


def _optimisation(text: str) -> Any:
    return Option(help=text, rich_help_panel="Optimisation")


@dataclass(frozen=True)
class Training:
    """A setting that is left unset takes the preset's value."""

    regression: Annotated[bool, Option("--regression", help="Predict a number, such as a rating.")] = False
    unlabelled: Annotated[
        list[str] | None, Option(metavar="DATA", help="Also learn from these texts, which have no labels.")
    ] = None
    teacher: Annotated[
        str | None, Option(metavar="auto|MODEL", help="Learn from a sentence-transformers model during training.")
    ] = None
    class_weight: Annotated[str | None, Option(metavar="balanced", help="Make rare classes count as much.")] = None
    preset: Annotated[str | None, _network("default, or paper for Kim's own settings.")] = None
    variant: Annotated[str | None, _network("rand (needs no download), static, non-static or multichannel.")] = None
    vectors: Annotated[str | None, _network("auto, a vector file, a spaCy pipeline, or a Hugging Face model.")] = None
    filter_widths: Annotated[str | None, _network("Tokens that each bank of filters spans.", metavar="3,4,5")] = None
    num_filters: Annotated[int | None, _network("Filters of each width.")] = None
    embedding_dim: Annotated[int | None, _network("Larger pretrained vectors are reduced to this.")] = None
    activation: Annotated[str | None, _network("relu, tanh or identity.")] = None
    padding: Annotated[str | None, _network("full, same or valid.")] = None
    max_length: Annotated[int | None, _network("Cut texts to this many tokens. [default: no cut]")] = None
    ngrams: Annotated[int | None, _network("Longest n-gram of the linear model beside it; 0 for none.")] = None
    epochs: Annotated[int | None, _optimisation("Passes over the data.")] = None
    batch_size: Annotated[int | None, _optimisation("Texts in a step.")] = None
    optimizer: Annotated[str | None, _optimisation("adam or adadelta.")] = None
    learning_rate: Annotated[float | None, _optimisation("The highest rate of the schedule.")] = None
    vector_rate: Annotated[float | None, _optimisation("The word vectors' rate, as a share of that.")] = None
    dropout: Annotated[float | None, _optimisation("Share of pooled features dropped in training.")] = None
    token_dropout: Annotated[float | None, _optimisation("Share of tokens dropped in training.")] = None
    label_smoothing: Annotated[float | None, _optimisation("Share of each label spread over all classes.")] = None
    max_norm: Annotated[float | None, _optimisation("Cap on each class's output weights; 0 for none.")] = None
    dev_fraction: Annotated[
        float | None, _optimisation("Share of rows that choose the epoch and calibrate; 0 for none.")
    ] = None

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user set."""
        given = {each.name: value for each in fields(Settings) if (value := getattr(self, each.name)) is not None}
        if self.filter_widths is not None:
            widths = self.filter_widths.replace(",", " ").split()
            if not all(width.isdecimal() for width in widths):
                raise TextCNNError(f"--filter-widths takes whole numbers such as 3,4,5; got {self.filter_widths!r}.")
            given["filter_widths"] = tuple(map(int, widths))
        return given

    @property
    def inputs(self) -> list[str]:
        """The files that these options name, which no output may replace."""
        return [*(self.unlabelled or ()), *filter(None, [self.vectors])]

    def __post_init__(self) -> None:
        Settings.of(**self.given)  # A mistake shows before any data is read.
        if self.regression and self.class_weight:
            raise TextCNNError("--regression has no classes to weigh. Leave out --class-weight.")


# The sections of `--help`, in order, after the verb's own options.
_SECTIONS = {"Training": "Options", "Reading": "Reading files", "Machine": "Machine"}
_SECTION_ORDER = ("Arguments", "Options", "Reading files", "Machine", "The network", "Optimisation")


class SectionedCommand(TyperCommand):
    """Lists the options under headings, with the everyday ones first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in _SECTION_ORDER}
        for parameter in self.get_params(ctx):
            if line := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or self.callback.sections.get(parameter.name, usual)  # type: ignore[union-attr]
                sections.setdefault(title, []).append(line)
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)


def with_groups(verb: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the verb the dataclass."""
    parameters = inspect.signature(verb).parameters.values()
    groups = {each.name: each.annotation for each in parameters if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]

    @wraps(verb)
    def command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in members[name]})  # type: ignore[operator]
        verb(**values)

    flat = [each for each in parameters if each.name not in groups] + [
        each for group in members.values() for each in group.values()
    ]
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in flat}
    titles = {name: _SECTIONS.get(group.__name__, "Options") for name, group in groups.items()}  # type: ignore[union-attr]
    command.sections = {member: titles[name] for name in groups for member in members[name]}  # type: ignore[attr-defined]
    return command
