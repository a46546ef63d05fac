"""The tokenizer and input embeddings of a Hugging Face model, by id or from a folder."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from textcnn.errors import TextCNNError
from textcnn.settings import MAX_DIM
from textcnn.text.rules import Spec
from textcnn.text.vocabulary import adopted

logger = logging.getLogger(__name__)

# Each default model's commit, so that a change on the hub cannot change what a seed trains.
_REVISIONS = {
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_STATIC = "0_StaticEmbedding/"  # Where sentence-transformers keeps a static model.
_SHARDS = "model.safetensors.index.json"
# Transformers' names for the input embeddings, then those of model2vec and sentence-transformers' static models.
_NAMES = (
    "word_embeddings.weight", "wte.weight", "shared.weight", "embed_tokens.weight", "tok_embeddings.weight",
    "embeddings", "embedding.weight",
)  # fmt: skip
_PATIENCE = 5  # seconds


def revision_of(source: str) -> str | None:
    """The commit at which a model is read. None for a folder, and for an id that is read at its main branch."""
    return None if Path(source).exists() else _REVISIONS.get(source)


def read_tokenizer(source: str) -> Spec:
    path = _fetch(source, ["tokenizer.json", _STATIC + "tokenizer.json"])
    try:
        return adopted(path.read_text(encoding="utf-8"))
    except Exception as error:  # The library raises bare Exceptions.
        raise TextCNNError(f"Cannot use the tokenizer of {source}: {error}") from error


def read_embeddings(source: str) -> np.ndarray:
    """(tokens, dim), possibly with spare rows at the end."""
    path = _fetch(source, ["model.safetensors", _STATIC + "model.safetensors", _SHARDS])
    try:
        if path.name == _SHARDS:
            shards = json.loads(path.read_text(encoding="utf-8"))["weight_map"]
            path = _fetch(source, [Path(shards[_embedding_name(list(shards))]).name])
        with safe_open(path, "numpy") as file:
            names = file.keys()
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16, in 0.4 s.
            matrix = file.get_tensor(_embedding_name(names))
            # model2vec's int8 is the vectors times one factor. Other integers need unpacking, or scales stored apart.
            if matrix.dtype.kind in "biu" and not ("embeddings" in names and matrix.dtype == np.int8):
                raise ValueError(f"they are quantized to {matrix.dtype}. Use the model's unquantized version")
            if "embeddings" in names and "mapping" in names:  # model2vec lets tokens share a row, and weighs them.
                matrix = matrix[file.get_tensor("mapping")]
            if "embeddings" in names and "weights" in names:
                matrix = matrix * file.get_tensor("weights")[:, None]
        if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MAX_DIM:
            raise ValueError(f"they have shape {matrix.shape}, and the limit is {MAX_DIM:,} dimensions")
    except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise TextCNNError(f"Cannot read the embeddings of {source}: {error}.") from error
    return matrix.astype(np.float32, copy=False)


def _embedding_name(names: Sequence[str]) -> str:
    for ending in _NAMES:
        for name in names:
            if f".{name}".endswith(f".{ending}"):
                return name
    raise ValueError(f"no tensor is named like input embeddings ({', '.join(_NAMES)})")


def _fetch(source: str, names: list[str]) -> Path:
    """The first of these files that the model has. A cached copy is used without asking the hub."""
    if Path(source).is_dir():
        found = next((Path(source, name) for name in names if Path(source, name).is_file()), None)
    else:
        found = _download(source, names)
    if found is None:
        raise TextCNNError(f"{source} has no {names[0]}, so it cannot supply vectors. Pickled weights are never read.")
    return found


def _download(model: str, names: list[str]) -> Path | None:
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError

    revision = revision_of(model)
    try:
        for name in names:
            if isinstance(cached := hub.try_to_load_from_cache(model, name, revision=revision), str):
                return Path(cached)
        for name in names:
            try:  # Ask first: a download retries for half a minute when there is no network.
                size = hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=revision), timeout=_PATIENCE).size
            except EntryNotFoundError:
                continue
            logger.info("Downloading %s of %s (%.0f MB), once.", name, model, (size or 0) / 1e6)
            return Path(hub.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # Which errors its HTTP client raises differs from one version of the hub to the next.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise TextCNNError(
            f"Cannot get the vectors {model!r}: they are not a file or folder here, not in the cache, and "
            f"Hugging Face did not supply them ({reason}). Check the name and the network, give --vectors a file or "
            'folder, or train without pretrained vectors: --variant rand (in Python, variant="rand").'
        ) from error
    return None
