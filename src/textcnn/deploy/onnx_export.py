"""A folder from which ONNX Runtime and `tokenizers` classify texts without textcnn."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from textcnn._utils.files import replacing
from textcnn.deploy.onnx_graph import onnx_model
from textcnn.errors import TextCNNError
from textcnn.model import Model
from textcnn.model.file import fingerprint
from textcnn.targets import SCORE

FILES = ("model.onnx", "tokenizer.json", "labels.json")
MAX_VECTOR_BYTES = 1_900_000_000  # An ONNX file is one Protocol Buffers message, which ends at 2 GiB.
_PADDING = {"strategy": "BatchLongest", "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": ""}


def export_onnx(model: Model, folder: str | os.PathLike[str]) -> None:
    """Write FILES into `folder`, which is made if need be. None is replaced until all are written."""
    if model.weights.vectors.nbytes > MAX_VECTOR_BYTES:
        raise TextCNNError("The word vectors do not fit in an ONNX file's 2 GB. Train with a lower embedding_dim.")
    tokenizer = json.loads(model.tokenizer.json) | {"padding": _PADDING}
    labels = {
        "labels": model.labels.names,
        "regression": model.labels.form == SCORE,
        "multi_label": model.labels.multi_label,
        "thresholds": None if model.thresholds is None else model.thresholds.tolist(),
        "model": fingerprint(model),
    }
    contents = (
        onnx_model(model).SerializeToString(),
        json.dumps(tokenizer, ensure_ascii=False).encode(),
        json.dumps(labels, indent=2).encode(),
    )
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TextCNNError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    with ExitStack() as drafts:
        for name, content in zip(FILES, contents, strict=True):
            drafts.enter_context(replacing(Path(folder, name))).write_bytes(content)
