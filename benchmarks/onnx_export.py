"""The ONNX export against a plain PyTorch export of the same network, both in ONNX Runtime, from ids to scores.

The plain export has less to do: it has no mask, n-gram weights or softmax.
"""

import argparse
import time

import numpy as np
import onnxruntime
from corpora import load, unseen_english
from peers import onnx_session, padded

from textcnn import TextCNNClassifier
from textcnn.deploy.onnx_graph import onnx_model
from textcnn.model import load_model
from textcnn.text.strings import as_texts


def rates(runs, texts, clock):
    """Texts a second for each (session, feeds): the best of five turns, taken in alternation."""
    seconds = np.empty((5, len(runs)))
    for turn, index in np.ndindex(seconds.shape):
        session, feeds = runs[index]
        began = clock()
        for feed in feeds:
            session.run(None, feed)
        seconds[turn, index] = clock() - began
    return texts / seconds.min(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model file (default: train one on banking77)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--texts", type=int, default=2048)
    options = parser.parse_args()
    data = load("banking77")
    model = load_model(options.model) if options.model else TextCNNClassifier(random_state=0).fit(*data[:2]).model_
    graph, blank = onnx_model(model).SerializeToString(), len(model.weights.vectors)

    def ids_of(texts):
        return model.tokenizer.encode(as_texts(texts)).tolist()

    def feed(ids):
        return {"input_ids": ids % blank, "attention_mask": (ids != blank).astype(np.int64)}

    got = onnxruntime.InferenceSession(graph).run(None, feed(padded(ids_of(data.test_texts), blank)))[0]
    print(f"Largest difference from textcnn on banking77: {abs(got - model.probabilities(data.test_texts)).max():.1e}")

    rows = ids_of(unseen_english()[: options.texts])
    cases = {
        "One text at a time": (rows, 1),
        "Batches of 64": (rows, 64),
        "Batches of 64, sorted by length": (sorted(rows, key=len), 64),
        "Documents, batches of 8": (ids_of(load("movie-reviews").test_texts[: options.texts // 32]), 8),
    }
    print("| Work | Threads | Export, texts/s | Plain export, texts/s | Ratio |\n|---|---|---|---|---|")
    for threads in options.threads:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        ours, plain = onnxruntime.InferenceSession(graph, settings), onnx_session(model.weights, threads)
        for name, (rows, size) in cases.items():
            batches = [padded(rows[start : start + size], blank) for start in range(0, len(rows), size)]
            runs = [(ours, list(map(feed, batches))), (plain, [{"ids": ids} for ids in batches])]
            rate, peer = rates(runs, len(rows), time.thread_time if threads == 1 else time.perf_counter)
            print(f"| {name} | {threads} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
