"""The model file: one safetensors file, laid out in docs/model-file.md."""

import hashlib
import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from textcnn._utils.files import replacing
from textcnn.backends.precision import Quantization, dequantized, in_bytes
from textcnn.errors import TextCNNError
from textcnn.heads import Head, head_for
from textcnn.heads.base import ALL_FAMILIAR
from textcnn.model.model import Model, Origins
from textcnn.model.record import Record
from textcnn.ngrams.table import Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import Labels
from textcnn.text.tokenizer import Tokenizer
from textcnn.weights import Weights

FORMAT_VERSION = 2  # Format 1 is the same without `familiarity` and scores, so one reader serves both.
MAX_HEADER_BYTES = 1 << 20
_OPENING = b'{"__metadata__":{"textcnn":"'  # After the header's length; the version follows.
Tensors = dict[str, np.ndarray]
# The tensor that holds each of a head's numbers, unless that has its default value.
HEAD_TENSORS = {"noise": "noise", "gain": "gain", "exponent": "rivalry", "slope": "slope", "shift": "shift"}


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    if not model.weights.is_finite():
        raise TextCNNError("The weights hold NaN or infinity, so the model was not saved.")
    tensors = _tensors_of(model)
    tensors["checksum"] = np.frombuffer(_checksum(tensors), np.uint8)
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, {"textcnn": str(FORMAT_VERSION)}))


def load_model(path: str | os.PathLike[str]) -> Model:
    try:
        _check_outline(Path(path))
        tensors = safetensors.numpy.load_file(path)
        if tensors.pop("checksum").tobytes() != _checksum(tensors):
            raise ValueError("its content does not match its checksum")
        return _model_of(tensors)
    except OSError as error:
        raise TextCNNError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except _Refusal as refusal:
        raise TextCNNError(f"{path} {refusal}") from None
    except Exception as error:  # Whatever a damaged part makes a library raise; tokenizers raises bare Exceptions.
        raise TextCNNError(f"{path} is corrupt ({str(error).rstrip('.')[:200]}). Copy or train it again.") from error


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise if a file is there that is neither empty nor a model, whole or damaged."""
    if Path(path).is_file():
        with Path(path).open("rb") as file:
            opening = file.read(8 + len(_OPENING))
        if opening and opening[8:] != _OPENING:
            raise TextCNNError(f"{path} exists and is not a textcnn model, so it is not replaced. Choose another name.")


def fingerprint(model: Model) -> str:
    """The SHA-256 checksum that the model's file holds, in hexadecimal."""
    return _checksum(_tensors_of(model)).hex()


class _Refusal(Exception):
    pass


def _check_outline(path: Path) -> None:
    """Tell a foreign, newer or truncated file from a corrupt one, before anything that it claims is allocated."""
    with path.open("rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        header = file.read(min(max(length, 64), MAX_HEADER_BYTES))
    truncated = _Refusal(f"is truncated: it ends after {size:,} bytes. Copy it again.")
    if length <= MAX_HEADER_BYTES and length % 8 == 0 and _OPENING.startswith(header):  # safetensors aligns it.
        raise truncated
    if not header.startswith(_OPENING):
        raise _Refusal("is not a textcnn model. Give a file that `textcnn train` or `save` wrote.")
    if (version := re.match(rb"\d{1,9}", header[len(_OPENING) :])) and int(version[0]) > FORMAT_VERSION:
        raise _Refusal(
            f"is in format {int(version[0])}, from a newer textcnn; this one reads {FORMAT_VERSION}. Upgrade."
        )
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
    if size < 8 + length:
        raise truncated
    entries = json.loads(header)
    if entries.pop("__metadata__")["textcnn"] not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError("it has no format version")
    if size < 8 + length + max(entry["data_offsets"][1] for entry in entries.values()):
        raise truncated


def _checksum(tensors: Tensors) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()


def _is_matrix(name: str) -> bool:
    """The weights that an int8 model stores as float16."""
    return name == "output" or name.startswith("filters.")


def _tensors_of(model: Model) -> Tensors:
    weights = model.weights
    labels = {"names": model.labels.names, "form": model.labels.form}
    description = {"labels": labels, "settings": asdict(model.settings), "record": model.record.to_json()}
    tensors = {
        "description": np.frombuffer(json.dumps(description).encode(), np.uint8),
        "tokenizer": np.frombuffer(model.tokenizer.json.encode(), np.uint8),
        "vectors": weights.vectors,
        **{f"filters.{index}": bank for index, bank in enumerate(weights.filters)},
        "filter_bias": weights.filter_bias,
        "output": weights.output,
        "output_bias": weights.output_bias,
    }
    if model.thresholds is not None:
        tensors["thresholds"] = model.thresholds
    for field, name in HEAD_TENSORS.items():
        if (value := getattr(model.head, field, None)) != getattr(type(model.head), field, None):
            tensors[name] = np.array([value], np.float64)
    if len(model.familiarity) > 1:
        tensors["familiarity"] = model.familiarity
    if ngrams := model.ngrams:
        tensors |= {
            "ngrams.keys": ngrams.keys,
            "ngrams.lengths": ngrams.classes.lengths.astype(np.uint8),
            "ngrams.classes": ngrams.classes.ids.astype(np.uint16),
            "ngrams.votes": ngrams.weights,
            "ngrams.scale": np.array([ngrams.scale], np.float64),
        }
    if steps := model.quantization:
        tensors |= {name: array.astype(np.float16) for name, array in tensors.items() if _is_matrix(name)}
        tensors |= {
            "vectors": in_bytes(weights.vectors, steps.vector_steps),
            "steps.vectors": steps.vector_steps,
            "steps.table": steps.table_steps,
        }
    if model.origins:
        tensors |= {"origins.ids": model.origins.ids, "origins.vectors": model.origins.vectors}
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def _model_of(tensors: Tensors) -> Model:
    def tensor(name: str, dtype: Any = np.float32) -> np.ndarray:
        if tensors[name].dtype != dtype:
            raise ValueError(f"{name} has the type {tensors[name].dtype}")
        return tensors[name]

    quantization = None
    if "steps.vectors" in tensors:
        quantization = Quantization(tensor("steps.vectors"), tensor("steps.table"))
        tensors |= {name: tensor(name, np.float16).astype(np.float32) for name in tensors if _is_matrix(name)}
        tensors["vectors"] = dequantized(tensor("vectors", np.int8), quantization.vector_steps.reshape(-1))
    description = json.loads(tensors["description"].tobytes())
    settings = Settings(**description["settings"])
    weights = Weights(
        tensor("vectors", np.float16),
        tuple(tensor(f"filters.{index}") for index in range(len(settings.filter_widths))),
        tensor("filter_bias"),
        tensor("output"),
        tensor("output_bias"),
        settings.activation,
        settings.padding,
    )
    if (weights.widths, weights.num_filters, weights.dim) != (
        settings.filter_widths,
        settings.num_filters,
        settings.embedding_dim,
    ):
        raise ValueError("its weights do not match its settings")
    if not weights.is_finite():
        raise ValueError("its weights hold NaN or infinity")
    ngrams = None
    if "ngrams.keys" in tensors:
        classes = Ragged.from_lengths(tensor("ngrams.classes", np.uint16), tensor("ngrams.lengths", np.uint8))
        scale = tensor("ngrams.scale", np.float64).item()
        ngrams = Ngrams(tensor("ngrams.keys", np.int64), classes, tensor("ngrams.votes", np.uint8), scale)
    labels = Labels(tuple(description["labels"]["names"]), description["labels"]["form"])
    numbers: dict[str, Any] = {
        field: tensor(name, np.float64).item() for field, name in HEAD_TENSORS.items() if name in tensors
    }
    if labels.multi_label or "thresholds" in tensors:
        numbers["thresholds"] = tensor("thresholds")
    head: Head = replace(head_for(labels), **numbers)  # type: ignore[type-var]
    has_origins = "origins.ids" in tensors
    return Model(
        Tokenizer(tensors["tokenizer"].tobytes().decode()),
        weights,
        labels,
        settings,
        Record.from_json(description["record"]),
        ngrams,
        head,
        Origins(tensor("origins.ids", np.int32), tensor("origins.vectors", np.float16)) if has_origins else None,
        quantization,
        tensor("familiarity", np.int8) if "familiarity" in tensors else ALL_FAMILIAR,
    )
