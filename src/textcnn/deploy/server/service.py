"""The model's answers as JSON, computed so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from pydantic_core import to_json

from textcnn.deploy.server.messages import ExplainQuery, Prediction, PredictQuery, Texts
from textcnn.explain.explanation import explain
from textcnn.model import Model
from textcnn.model.file import fingerprint

# A query this small takes less time than a hand-off to a thread, so the loop answers it.
_SMALL_TEXTS, _SMALL_CHARACTERS = 16, 2000
# Larger ones take turns on one thread, a slice at a time: building and writing a slice's JSON holds the GIL.
_SLICE_TEXTS = 128
_Waiting = tuple[list[str], list[Prediction]]  # A query's texts, and where their predictions go.


class Service:
    """Warm once it is made. Use it from one event loop."""

    def __init__(self, model: Model) -> None:
        self.model, self.fingerprint = model, fingerprint(model)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="textcnn-serve")
        self._waiting: dict[tuple[int, float], list[_Waiting]] = {}
        sample = "Warm up, 준비!"
        self._predictions([sample], 2, 0.0)
        self._embeddings([sample])
        self._explanation(ExplainQuery(text=sample, label=None))

    async def predict(self, query: PredictQuery) -> bytes:
        """Each text's label and confidence."""
        texts, options = query.texts, (query.top_k, query.min_confidence)
        if not 0 < len(texts) <= _SMALL_TEXTS or sum(map(len, texts)) > _SMALL_CHARACTERS:
            return await self._in_slices("predictions", self._predictions, texts, *options)
        return to_json({"model": self.fingerprint, "predictions": await self._in_company(texts, options)})

    async def embed(self, query: Texts) -> bytes:
        """Each text's sentence vector."""
        return await self._in_slices("embeddings", self._embeddings, query.texts)

    async def explain(self, query: ExplainQuery) -> bytes:
        """The phrases behind one label of one text."""
        return await asyncio.wrap_future(self._thread.submit(self._explanation, query))

    async def _in_company(self, texts: list[str], options: tuple[int, float]) -> list[Prediction]:
        """Small queries that arrive in one turn of the loop share one call of the model, made by the first to wake."""
        own: list[Prediction] = []
        company = self._waiting.setdefault(options, [])
        company.append((texts, own))
        try:
            await asyncio.sleep(0)
        finally:
            self._waiting.pop(options, None)
        if not own:
            predictions = iter(self._predictions([text for theirs, _ in company for text in theirs], *options))
            for theirs, answer in company:
                answer += islice(predictions, len(theirs))
        return own

    async def _in_slices(self, key: str, function: Callable[..., list], texts: list[str], *options: Any) -> bytes:
        def items(start: int) -> bytes:
            return to_json(function(texts[start : start + _SLICE_TEXTS], *options))[1:-1]

        starts = range(0, len(texts), _SLICE_TEXTS)
        parts = [await asyncio.wrap_future(self._thread.submit(items, start)) for start in starts]
        return b'{"model":"%s","%s":[%s]}' % (self.fingerprint.encode(), key.encode(), b",".join(parts))

    def _predictions(self, texts: list[str], top_k: int, min_confidence: float) -> list[Prediction]:
        decisions = self.model.decide(texts, top_k, min_confidence, n_jobs=1)
        names = self.model.labels.array
        ranked, confidences = names[decisions.best].tolist(), decisions.confidence.tolist()
        if decisions.chosen is None:
            answered = decisions.answered.tolist()
            labels = [row[0] if given else None for row, given in zip(ranked, answered, strict=True)]
        else:
            labels = [names[row].tolist() for row in decisions.chosen]
        predictions: list[Prediction] = []
        for label, candidates, shares in zip(labels, ranked, confidences, strict=True):
            predictions.append({"label": label, "confidence": shares[0]})
            if top_k > 1:
                pairs = zip(candidates, shares, strict=True)
                predictions[-1]["top"] = [{"label": name, "confidence": share} for name, share in pairs]
        return predictions

    def _embeddings(self, texts: list[str]) -> list[list[float]]:
        return self.model.embed(texts, n_jobs=1).tolist()

    def _explanation(self, query: ExplainQuery) -> bytes:
        explanation = explain(self.model, query.text, query.label)
        return to_json({"model": self.fingerprint, **explanation.to_json(), "pieces": explanation.pieces()})
