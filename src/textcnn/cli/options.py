"""Arguments and groups of options that several verbs share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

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


@dataclass(frozen=True)
class Training:
    """One that is left unset takes the preset's value."""

    preset: Annotated[str | None, Option(help="default, or paper for Kim's own settings.")] = None
    variant: Annotated[str | None, Option(help="rand (needs no download), static, non-static or multichannel.")] = None
    vectors: Annotated[
        str | None, Option(help="auto, a vector file, a spaCy pipeline, or a Hugging Face id or folder.")
    ] = None
    filter_widths: Annotated[str | None, Option(metavar="3,4,5", help="Tokens that each bank of filters spans.")] = None
    num_filters: Annotated[int | None, Option(help="Filters of each width.")] = None
    embedding_dim: Annotated[int | None, Option(help="Larger pretrained vectors are reduced to this.")] = None
    activation: Annotated[str | None, Option(help="relu, tanh or identity.")] = None
    padding: Annotated[str | None, Option(help="full, same or valid.")] = None
    max_length: Annotated[int | None, Option(help="Cut texts to this many tokens. [default: no cut]")] = None
    ngrams: Annotated[int | None, Option(help="Longest n-gram that votes beside the network; 0 for none.")] = None
    dropout: Annotated[float | None, Option(help="Share of pooled features dropped in training.")] = None
    token_dropout: Annotated[float | None, Option(help="Share of tokens dropped in training.")] = None
    label_smoothing: Annotated[float | None, Option(help="Share of each label spread over all classes.")] = None
    max_norm: Annotated[float | None, Option(help="Cap on each class's output weights; 0 for none.")] = None
    optimizer: Annotated[str | None, Option(help="adam or adadelta.")] = None
    learning_rate: Annotated[float | None, Option(help="The highest rate of the schedule.")] = None
    vector_rate: Annotated[float | None, Option(help="The word vectors' rate, as a share of that.")] = None
    epochs: Annotated[int | None, Option(help="Passes over the data.")] = None
    batch_size: Annotated[int | None, Option(help="Texts in a step.")] = None
    dev_fraction: Annotated[
        float | None, Option(help="Share of rows that choose the epoch and calibrate; 0 for none.")
    ] = None
    class_weight: Annotated[str | None, Option(metavar="balanced", help="Give every class the same total weight.")] = (
        None
    )

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user set."""
        given = {name: value for name, value in asdict(self).items() if value is not None and name != "class_weight"}
        if self.filter_widths is not None:
            widths = self.filter_widths.replace(",", " ").split()
            if not all(width.isdecimal() for width in widths):
                raise TextCNNError(f"--filter-widths takes whole numbers such as 3,4,5; got {self.filter_widths!r}.")
            given["filter_widths"] = tuple(map(int, widths))
        return given

    def __post_init__(self) -> None:
        self.settings(2, 0)  # A mistake shows before any data is read.

    def settings(self, classes: int, rows: int) -> Settings:
        return Settings.of(classes=classes, rows=rows, **self.given)


def with_groups(verb: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the verb the dataclass."""
    parameters = inspect.signature(verb).parameters.values()
    groups = {each.name: each.annotation for each in parameters if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]

    @wraps(verb)
    def command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})  # type: ignore[operator]
        verb(**values)

    flat = [each for each in parameters if each.name not in groups] + [
        each for group in fields.values() for each in group.values()
    ]
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in flat}
    return command
