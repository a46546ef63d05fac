"""The model's answers as JSON, computed so that the event loop stays free."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from textcnn.deploy.columns import reaching
from textcnn.deploy.server.messages import (
    MAX_TEXT_CHARACTERS,
    Description,
    ExplainQuery,
    Prediction,
    PredictQuery,
    Texts,
)
from textcnn.explain.explanation import explain
from textcnn.heads import Decisions
from textcnn.model import Model
from textcnn.model.file import fingerprint
from textcnn.targets import SCORE

# A query this small takes less time than a hand-off to a thread, so the loop answers it.
_SMALL_TEXTS, _SMALL_CHARACTERS = 16, 2000
# Larger ones take turns on one thread, a slice at a time: building and writing a slice's JSON holds the GIL.
_SLICE_TEXTS = 128
_ANSWER_BYTES_PER_TEXT = 8000  # About the JSON of a sentence vector, or of 100 labels.
_EXPLANATION_BYTES_PER_CHARACTER = 50
_JSON = "application/json"
_Waiting = tuple[list[str], list[Prediction]]  # A query's texts, and where their predictions go.


class _Options(NamedTuple):
    top_k: int = 1
    min_confidence: float = 0.0
    score: Any = None
    min_score: float | None = None


def answer_bytes(query: Texts | ExplainQuery) -> int:
    """About how much of its answer a query holds at a time."""
    if isinstance(query, ExplainQuery):
        return len(query.text) * _EXPLANATION_BYTES_PER_CHARACTER
    return min(len(query.texts), _SLICE_TEXTS) * _ANSWER_BYTES_PER_TEXT


class Service:
    """Warm once it is made. Use it from one event loop."""

    def __init__(self, model: Model) -> None:
        self.model, self.fingerprint = model, fingerprint(model)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="textcnn-serve")
        self._waiting: dict[_Options, list[_Waiting]] = {}
        sample = "Warm up, 준비!"
        self._predictions([sample], _Options())
        self._embeddings([sample])
        self._explanation(ExplainQuery(text=sample, label=None))

    def description(self, name: str | None) -> Description:
        labels = self.model.labels
        return {
            "model": self.fingerprint,
            "name": name,
            "kind": "regression" if labels.form == SCORE else "multi-label" if labels.multi_label else "single-label",
            "labels": [] if labels.form == SCORE else labels.array.tolist(),
            "max_length": self.model.settings.max_length,
            "max_characters": MAX_TEXT_CHARACTERS,
        }

    async def predict(self, query: PredictQuery) -> Response:
        texts, options = query.texts, _Options(query.top_k, query.min_confidence, query.score, query.min_score)
        if not 0 < len(texts) <= _SMALL_TEXTS or sum(map(len, texts)) > _SMALL_CHARACTERS:
            return await self._in_slices("predictions", self._predictions, texts, options)
        answer = {"model": self.fingerprint, "predictions": await self._batched(texts, options)}
        return Response(to_json(answer), media_type=_JSON)

    async def embed(self, query: Texts) -> Response:
        return await self._in_slices("embeddings", self._embeddings, query.texts)

    async def explain(self, query: ExplainQuery) -> Response:
        return Response(await asyncio.wrap_future(self._thread.submit(self._explanation, query)), media_type=_JSON)

    async def _batched(self, texts: list[str], options: _Options) -> list[Prediction]:
        """Small queries that arrive in one turn of the loop share one call of the model, made by the first to wake."""
        own: list[Prediction] = []
        batch = self._waiting.setdefault(options, [])
        batch.append((texts, own))
        try:
            await asyncio.sleep(0)
        finally:
            self._waiting.pop(options, None)
        if not own:
            predictions = iter(self._predictions([text for theirs, _ in batch for text in theirs], options))
            for theirs, answer in batch:
                answer += islice(predictions, len(theirs))
        return own

    async def _in_slices(self, key: str, function: Callable[..., list], texts: list[str], *options: Any) -> Response:
        """Each slice is computed once the client has taken the one before, so a long answer is never held whole."""

        def items(start: int) -> bytes:
            return to_json(function(texts[start : start + _SLICE_TEXTS], *options))[1:-1]

        async def parts(opening: bytes) -> AsyncIterator[bytes]:
            yield opening
            for start in range(_SLICE_TEXTS, len(texts), _SLICE_TEXTS):
                yield b"," + await asyncio.wrap_future(self._thread.submit(items, start))
            yield b"]}"

        # The first slice comes before the status, so that a bad option still gets its 422.
        first = await asyncio.wrap_future(self._thread.submit(items, 0))
        opening = b'{"model":"%s","%s":[%s' % (self.fingerprint.encode(), key.encode(), first)
        if len(texts) <= _SLICE_TEXTS:
            return Response(opening + b"]}", media_type=_JSON)
        return StreamingResponse(parts(opening), media_type=_JSON)

    def _predictions(self, texts: list[str], options: _Options) -> list[Any]:
        decisions = self.model.decide(texts, options.top_k, options.min_confidence, n_jobs=1, score=options.score)
        if decisions.value is None:
            fields = self._label_fields(decisions, options.top_k)
        else:
            fields = dict.fromkeys(("label", "score"), _unless_null(decisions.value, decisions.answered))
        if decisions.score is not None:
            fields["score"] = _unless_null(decisions.score, ~np.isnan(decisions.score))
        if options.min_score is not None:
            fields["keep"] = reaching(decisions, options.min_score).tolist()
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def _label_fields(self, decisions: Decisions, top_k: int) -> dict[str, list[Any]]:
        names = self.model.labels.array
        ranked = names[decisions.best]
        if decisions.chosen is None:
            labels = _unless_null(ranked[:, 0], decisions.answered)
        else:
            labels = [names[row].tolist() for row in decisions.chosen]
        fields = {"label": labels, "confidence": decisions.confidence[:, 0].tolist()}
        if top_k > 1:
            fields["top"] = [
                [{"label": label, "confidence": confidence} for label, confidence in zip(*row, strict=True)]
                for row in zip(ranked.tolist(), decisions.confidence.tolist(), strict=True)
            ]
        return fields

    def _embeddings(self, texts: list[str]) -> list[list[float]]:
        return self.model.embed(texts, n_jobs=1).tolist()

    def _explanation(self, query: ExplainQuery) -> bytes:
        explanation = explain(self.model, query.text, query.label)
        extras = {"pieces": explanation.pieces(), "truncated_at": self._truncated_at(query.text)}
        return to_json({"model": self.fingerprint, **explanation.to_json(), **extras})

    def _truncated_at(self, text: str) -> int | None:
        if not (limit := self.model.settings.max_length):
            return None
        places = self.model.tokenizer.library.encode(text).offsets
        return places[limit - 1][1] if len(places) > limit else None


def _unless_null(values: np.ndarray, present: np.ndarray) -> list[Any]:
    return [value if given else None for value, given in zip(values.tolist(), present.tolist(), strict=True)]
