"""The teacher: a frozen sentence-transformers model that turns texts into vectors, each text once."""

import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from textcnn._utils.threads import thread_count
from textcnn.errors import TextCNNError, needs_extra
from textcnn.training.distillation.views import unit_rows
from textcnn.training.loop import Job
from textcnn.vectors.choice import ENGLISH, choose_vectors, sample_of
from textcnn.vectors.hub import revision_of

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

MAX_WINDOWS = 8  # A longer text is read in this many windows, spread evenly over it.
_MAX_WINDOW_TOKENS = 512
_BATCH_CHARACTERS = 6000  # On a CPU. A GPU gets sixteen times as many.
# An encoder's last layers drop a text's form, such as the kind of question, to keep its topic. Reading a layer at this
# depth too costs no time, and makes the pseudo-labels 1.5 points better.
_INNER_DEPTH = 5 / 6
_PROMPTS = {ENGLISH: "query: "}  # It was trained with this prefix, which its configuration does not record.
_MAX_UNKNOWN = 0.2  # share of the tokens
_MAX_FRAGMENTATION = 1.4  # Tokens for each byte of the texts, as a multiple of those for each byte of _PLAIN_ENGLISH.
_PLAIN_ENGLISH = (
    "My order arrived late, and the parcel was damaged. Could you refund the delivery charge or send a replacement?"
)


class Teacher:
    """Loading checks everything that can be checked before the long work."""

    def __init__(self, source: str | os.PathLike[str], texts: pa.LargeStringArray, job: Job) -> None:
        if not (isinstance(source, str | os.PathLike) and os.fspath(source)):
            raise TextCNNError(f"teacher must be 'auto', a Hugging Face id or a folder; got {source!r}.")
        with needs_extra("teacher"):
            import sentence_transformers  # noqa: F401

        from textcnn.backends.torch.devices import device_named

        source = os.fspath(source)
        if source == "auto":
            source, reason = choose_vectors(texts)
            job.note("Chose the teacher %s: %s.", source, reason)
        self.name = Path(source).resolve().name if Path(source).exists() else source  # A model reveals no folders.
        self.revision = revision_of(source)
        self._device = device_named("torch-cpu" if job.device == "cpu" else job.device)
        self._model = _load(source, str(self._device), job)
        self._prompt = _PROMPTS.get(source)
        window = min(self._model.max_seq_length or _MAX_WINDOW_TOKENS, _MAX_WINDOW_TOKENS)
        self._window = max(1, int(0.8 * window * self._characters_per_token(texts)))
        self._vectors: dict[str, np.ndarray] = {}
        self._ends = _read_inner_layer_too(self._model)  # of the layers, in a vector

    def encode(self, texts: pa.LargeStringArray, job: Job) -> list[np.ndarray]:
        """float32 (texts, dim) for each layer that is read. The last are the model's own sentence vectors.

        A text that does not fit the model gets the mean of its windows' vectors.
        """
        parts = [self._windows(text) for text in texts.to_pylist()]
        windows = [window for part in parts for window in part]
        self._read([window for window in dict.fromkeys(windows) if window not in self._vectors], job)
        weighted = np.stack([self._vectors[window] * (len(window) or 1) for window in windows])
        sums = np.add.reduceat(weighted, np.cumsum([0, *map(len, parts[:-1])]))
        return list(map(unit_rows, np.hsplit(sums, self._ends)))

    def _windows(self, text: str) -> list[str]:
        if len(text) <= self._window:
            return [text]
        if len(text) > MAX_WINDOWS * self._window:
            starts = np.linspace(0, len(text) - self._window, MAX_WINDOWS, dtype=int)
            return [text[start : start + self._window] for start in starts]
        return textwrap.wrap(text, self._window) or [""]

    def _read(self, texts: list[str], job: Job) -> None:
        """In batches of similar length, so that little is padding. Each is kept at once, as `progress` may stop us."""
        texts = sorted(texts, key=len, reverse=True)
        done = np.cumsum([len(text) + 16 for text in texts])
        size = _BATCH_CHARACTERS * (1 if self._device.type == "cpu" else 16)
        for first, last in pairwise([*np.unique(done // size, return_index=True)[1], len(texts)]):
            self._vectors.update(zip(texts[first:last], self._encoded(texts[first:last], job), strict=True))
            job.progress(done[last - 1] / done[-1])

    def _encoded(self, batch: list[str], job: Job) -> np.ndarray:
        from textcnn.backends.torch.devices import working

        with working(self._device, thread_count(job.n_jobs), "in the teacher. Choose a smaller one, or --device cpu."):
            vectors = self._model.encode(
                batch, prompt=self._prompt, batch_size=len(batch), convert_to_tensor=True, show_progress_bar=False
            )
        if not vectors.isfinite().all():
            raise TextCNNError(f"The teacher {self.name} gives vectors that are not numbers. Choose another.")
        return np.hstack(list(map(unit_rows, np.hsplit(vectors.float().cpu().numpy(), self._ends))))

    def _characters_per_token(self, texts: pa.LargeStringArray) -> float:
        """Raises if the tokens show that the model does not know the texts' language."""
        sample = " ".join(sample_of(texts, 200).to_pylist())
        tokens = _tokens(self._model.tokenizer, sample)
        unknown = sum(token in ("[UNK]", "<unk>") for token in tokens) / max(1, len(tokens))
        usual = len(_tokens(self._model.tokenizer, _PLAIN_ENGLISH)) / len(_PLAIN_ENGLISH)
        if unknown > _MAX_UNKNOWN:
            fault = f"{unknown:.0%} of their tokens are unknown to it"
        elif len(tokens) > _MAX_FRAGMENTATION * usual * len(sample.encode()) and choose_vectors(texts)[0] != ENGLISH:
            fault = "it can only spell their words out in fragments"
        else:
            return len(sample) / max(1, len(tokens))
        raise TextCNNError(
            f"The teacher {self.name} does not know the language of these texts: {fault}. "
            "Name a model that does, or let --teacher auto choose a multilingual one."
        )


def _read_inner_layer_too(model: SentenceTransformer) -> list[int]:
    """Put an inner layer's mean before each sentence vector, and return its width. A shallow model has none."""
    import torch

    config = getattr(getattr(model[0], "auto_model", None), "config", None)
    if (layers := getattr(config, "num_hidden_layers", 0)) == (layer := round(_INNER_DEPTH * layers)) or not config:
        return []

    def join(_: Any, __: Any, features: dict[str, Any]) -> None:
        tokens, sentence = features["all_layer_embeddings"][layer].float(), features["sentence_embedding"].float()
        sums = (tokens * features["attention_mask"][..., None]).sum(dim=1)
        features["sentence_embedding"] = torch.cat([sums, sentence], dim=1)

    config.output_hidden_states, model.truncate_dim = True, None
    model[-1].register_forward_hook(join)
    return [config.hidden_size]


def _tokens(tokenizer: Any, text: str) -> list[str]:
    """A static model holds a bare `tokenizers.Tokenizer`, and a transformer holds a wrapper around one."""
    if hasattr(tokenizer, "tokenize"):
        return tokenizer.tokenize(text, verbose=False)
    return tokenizer.encode(text, add_special_tokens=False).tokens


def _load(source: str, device: str, job: Job) -> SentenceTransformer:
    """From a folder or the cache without asking the hub, and otherwise by a download."""
    import huggingface_hub as hub
    import torch
    from sentence_transformers import SentenceTransformer

    revision, local = revision_of(source), Path(source).exists()
    if not local and (source.startswith((".", "~")) or Path(source).is_absolute()):
        raise TextCNNError(f"Cannot get the teacher {source!r}: there is no such folder.")
    try:
        with _no_progress_bars():
            try:
                # The default vectors leave a part of the model in the cache, which would load with another pooling.
                if not local and hub.try_to_load_from_cache(source, "modules.json", revision=revision) is None:
                    raise FileNotFoundError(source)
                model = SentenceTransformer(source, device=device, revision=revision, local_files_only=True)
            except Exception:
                if local:
                    raise
                hub.model_info(source, revision=revision, timeout=5)  # A download retries for long with no network.
                job.note("Downloading the teacher %s, once.", source)
                model = SentenceTransformer(source, device=device, revision=revision)
    except Exception as error:  # The hub, transformers and PyTorch each raise their own kinds.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise TextCNNError(
            f"Cannot get the teacher {source!r} ({reason}). Give a sentence-transformers model's Hugging Face id and "
            "check the network, or give a folder that holds one, or leave out --teacher."
        ) from error
    return model.to(torch.bfloat16 if _is_fast_in_bfloat16(device) else torch.float32)


def _is_fast_in_bfloat16(device: str) -> bool:
    """Hardware that has it encodes about twice as fast. Elsewhere it is emulated, and slower than float32."""
    import torch
    from llvmlite.binding import get_host_cpu_features

    if device == "cpu":
        return bool(get_host_cpu_features().get("avx512bf16"))
    return torch.cuda.get_device_capability(device)[0] >= 8


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    """Transformers draws one even to load cached weights, over ours and into logs."""
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
