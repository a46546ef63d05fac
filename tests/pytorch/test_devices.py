"""The `device` parameter, as a user meets it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from devices import on_each_device
from support import fitted, textcnn, tickets, write_csv

from textcnn import TextCNNError
from textcnn.backends import check_device
from textcnn.backends.torch.devices import device_named

TEXTS = [*tickets(30, seed=7)[0], ""]


@on_each_device
@pytest.mark.parametrize("multi_label", [False, True])
def test_both_backends_fit_the_same_model(device, multi_label):
    ours, theirs = (fitted(multi_label, epochs=3, n_jobs=1, device=each) for each in (device, "cpu"))
    assert ours.model_.record.best_epoch == theirs.model_.record.best_epoch
    np.testing.assert_allclose(ours.predict_proba(TEXTS), theirs.predict_proba(TEXTS), atol=3e-3)
    np.testing.assert_allclose(ours.transform(TEXTS), theirs.transform(TEXTS), atol=3e-3)


@on_each_device
def test_a_model_trained_with_pytorch_predicts_without_it(device, tmp_path):
    data, model = write_csv(tmp_path / "tickets.csv", *tickets()), tmp_path / "tickets.textcnn"
    textcnn("train", data, "-o", model, "--variant", "rand", "--epochs", 3, "--threads", 1, "--device", device)
    script = """
import sys, textcnn
classifier = textcnn.load(sys.argv[1])
print(classifier.predict(["my parcel"])[0], "torch" in sys.modules)
sys.modules["torch"] = None
try:
    classifier.set_params(device="cuda").predict(["my parcel"])
except textcnn.TextCNNError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script, model], text=True)
    assert output.startswith("shipping False") and "'torch' extra" in output


@on_each_device
def test_cross_validation_from_the_command_line(device, tmp_path):
    data = write_csv(tmp_path / "tickets.csv", *tickets())
    options = "--variant", "rand", "--epochs", 10, "--threads", 1, "--folds", 2, "--json", "--device", device
    assert json.loads(textcnn("cv", data, *options).stdout)["accuracy"] > 0.9


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "mps", None, 0])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(TextCNNError, match="device must be"):
        check_device(device)


def test_an_absent_gpu_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(TextCNNError, match=r"'cuda' needs a GPU.*Use device 'cpu'"):
        fitted(device="cuda")


def test_gpus_are_chosen_by_number(monkeypatch):
    for name, answer in {"is_available": True, "device_count": 2, "current_device": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert [str(device_named(name)) for name in ("cuda", "cuda:0")] == ["cuda:1", "cuda:0"]
    with pytest.raises(TextCNNError, match="last GPU here is 'cuda:1'"):
        check_device("cuda:2")
