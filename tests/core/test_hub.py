import numpy as np
import pytest
from safetensors.numpy import save_file

from textcnn.errors import TextCNNError
from textcnn.vectors import choice, hub


@pytest.mark.parametrize("model", [choice.ENGLISH, choice.MULTILINGUAL])
def test_default_vectors_stay_at_their_revision_when_the_main_branch_moves(model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cached, moved = tmp_path / f"models--{model.replace('/', '--')}", "f" * 40
    for value, revision in enumerate([hub.revision_of(model), moved]):
        (cached / "snapshots" / revision).mkdir(parents=True)
        save_file({"embeddings": np.full((1, 1), value, float)}, cached / "snapshots" / revision / "model.safetensors")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(moved)
    assert hub.read_embeddings(model).item() == 0


@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.uint8, np.int8])
def test_packed_integer_weights_are_refused(dtype, tmp_path):
    tensors = {"model.embed_tokens.weight": np.ones((9, 4), dtype), "model.embed_tokens.scales": np.ones((9, 1))}
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(TextCNNError, match="unquantized"):
        hub.read_embeddings(str(tmp_path))


def test_model2vecs_int8_vectors_are_read(tmp_path):
    save_file({"embeddings": np.array([[-127, 5]], np.int8)}, tmp_path / "model.safetensors")
    assert hub.read_embeddings(str(tmp_path)).tolist() == [[-127, 5]]
