"""The same network in PyTorch and ONNX Runtime, written as their users would write it."""

import io
import warnings

import numpy as np
import torch
from torch import nn


class Network(nn.Module):
    """Padded ids to logits. The last id is the padding."""

    def __init__(self, vocabulary, dim, widths, filters, classes, sparse=False):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary + 1, dim, padding_idx=vocabulary, sparse=sparse)
        self.convolutions = nn.ModuleList(nn.Conv1d(dim, filters, width, padding=width - 1) for width in widths)
        self.dropout = nn.Dropout(0.5)
        self.output = nn.Linear(len(widths) * filters, classes)

    def forward(self, ids):
        vectors = self.embedding(ids).transpose(1, 2)
        pooled = [convolution(vectors).amax(dim=2).relu() for convolution in self.convolutions]
        return self.output(self.dropout(torch.cat(pooled, dim=1)))


def torch_network(weights, sparse=False):
    """With a textcnn model's `Weights`, in evaluation mode."""
    network = Network(len(weights.vectors), weights.dim, weights.widths, weights.num_filters, weights.classes, sparse)
    with torch.no_grad():
        network.embedding.weight[:-1] = torch.tensor(weights.vectors)
        biases = np.split(weights.filter_bias, len(weights.filters))
        for convolution, bank, bias in zip(network.convolutions, weights.filters, biases, strict=True):
            convolution.weight[:], convolution.bias[:] = torch.tensor(bank).permute(1, 2, 0), torch.tensor(bias)
        network.output.weight[:], network.output.bias[:] = map(torch.tensor, (weights.output, weights.output_bias))
    return network.eval()


def onnx_session(weights, threads):
    """A plain export of `torch_network`. Its input is "ids"."""
    import onnxruntime

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            torch_network(weights), (torch.zeros(2, 7, dtype=torch.int64),), file,
            input_names=["ids"], dynamic_axes={"ids": [0, 1]}, dynamo=False,
        )  # fmt: skip
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(file.getvalue(), options)


def padded(rows, padding):
    """int64 (rows, longest) from lists of ids."""
    ids = np.full((len(rows), max(1, *map(len, rows))), padding)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
    return ids


def batches(rows, labels, size, padding, rng, bucketed=False, device="cpu"):
    """One shuffled epoch of (ids, labels). `bucketed` puts texts of one length together."""
    order = rng.permutation(len(rows))
    if bucketed:
        order = np.array(sorted(order, key=lambda row: len(rows[row])))
    groups = [order[start : start + size] for start in range(0, len(order), size)]
    return [
        (
            torch.tensor(padded([rows[row] for row in group], padding), device=device),
            torch.tensor(labels[group], device=device),
        )
        for group in (groups[index] for index in rng.permutation(len(groups)))
    ]


def stock_optimizers(network):
    return [torch.optim.Adadelta(network.parameters(), rho=0.95, eps=1e-6)]


def tuned_optimizers(network):
    """For a network with sparse embedding gradients."""
    dense = [*network.convolutions.parameters(), *network.output.parameters()]
    return [torch.optim.SparseAdam(network.embedding.parameters()), torch.optim.Adam(dense, fused=True)]


def stock_epoch(network, optimizers, epoch, bfloat16=False):
    """Train on the `batches` of an epoch, with the paper's max-norm constraint."""
    network.train()
    for ids, labels in epoch:
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=bfloat16):
            loss = nn.functional.cross_entropy(network(ids), labels)
        network.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        network.output.weight.data.renorm_(2, 0, 3.0)
