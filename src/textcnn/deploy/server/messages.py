"""What the server takes and gives, with its limits. The OpenAPI description is drawn from these."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from textcnn.explain.explanation import Span

MAX_BODY_BYTES = 8_000_000
MAX_BODY_SECONDS = 30
MAX_BYTES_IN_FLIGHT = 64_000_000
MAX_HEADER_BYTES = 1_000_000
MAX_HEADER_SECONDS = 10
MAX_UNREAD_SECONDS = 30
MAX_TEXTS = 10_000
MAX_TEXT_CHARACTERS = 100_000
MAX_TOP_K = 100


def _whole(number: Any) -> Any:
    """To JSON Schema, 2.0 is an integer."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


Label = str | bool | int | float
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
Fingerprint = Annotated[str, Field(description="The model's SHA-256 hash.")]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Texts(Query):
    texts: list[Text] = Field(max_length=MAX_TEXTS, fail_fast=True, examples=[["Where is my parcel?"]])


class PredictQuery(Texts):
    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K), BeforeValidator(_whole)] = Field(
        1, description="Above 1, each prediction has `top`."
    )
    min_confidence: float = Field(0.0, ge=0, le=1, description="Texts below this confidence get no label.")
    score: Label | None = Field(None, description="A label whose probability each prediction gets, as `score`.")
    min_score: float | None = Field(None, allow_inf_nan=False, description="Adds `keep`: whether `score` reaches it.")


class ExplainQuery(Query):
    text: Text = Field(examples=["Where is my parcel?"])
    label: Label | None = Field(None, description="One of the model's labels; by default the likeliest.")


class Candidate(TypedDict):
    label: Label
    confidence: float


class Prediction(TypedDict):
    """`label` is null for an empty or doubtful text. A multi-label model gives a list, which may be empty.

    A regression model gives its predicted value as both `label` and `score`, and no `confidence`.
    """

    label: Label | list[Label] | None
    confidence: NotRequired[float]
    top: NotRequired[list[Candidate]]
    score: NotRequired[float | None]
    keep: NotRequired[bool]


class Predictions(TypedDict):
    model: Fingerprint
    predictions: list[Prediction]


class Embeddings(TypedDict):
    model: Fingerprint
    embeddings: list[list[float]]


class Piece(TypedDict):
    text: str
    weight: float
    shade: float


class Explained(TypedDict):
    """`bias` plus the weights of the `spans` is `logit`. The `pieces` are the whole text, cut at the spans' ends."""

    model: Fingerprint
    text: str
    label: Label | None
    logit: float
    bias: float
    probability: float | None
    value: NotRequired[Annotated[float, Field(description="What a regression model predicts. It is also `logit`.")]]
    spans: list[Span]
    pieces: list[Piece]
    truncated_at: Annotated[int | None, Field(description="The first character that `max_length` left unread.")]


class Description(TypedDict):
    model: Fingerprint
    name: Annotated[str | None, Field(description="The name of the model's file.")]
    kind: Literal["single-label", "multi-label", "regression"]
    labels: list[Label]
    max_length: Annotated[int | None, Field(description="The tokens of a text that the model reads, if not all.")]
    max_characters: Annotated[int, Field(description="The longest text that the server takes.")]


class Health(TypedDict):
    model: Fingerprint
    status: str


class Problem(TypedDict):
    detail: str
