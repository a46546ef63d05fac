"""The defaults on the paper's own splits, beside its best figures: python benchmarks/paper_protocol.py

Ten folds where a set has no test rows, with repeated texts kept; otherwise three seeds. SST trains on phrases.
"""

import numpy as np
from corpora import DATA
from timing import row

from textcnn import TextCNNClassifier
from textcnn.paper.corpus import DEV, TEST, read_corpus
from textcnn.paper.protocol import FOLDS, split
from textcnn.paper.published import DATASETS, TABLE_2


def accuracy(corpus, repeat):
    parts = split(corpus, 0, repeat, dev_fraction=0)
    training, dev, test = (
        (corpus.texts.filter(rows), corpus.labels[rows])
        for rows in (~np.isin(parts, (DEV, TEST)), parts == DEV, parts == TEST)
    )
    return TextCNNClassifier(random_state=repeat).fit(*training, dev=dev if DEV in parts else None).score(*test)


if __name__ == "__main__":
    corpora = (read_corpus(name, DATA / "kim2014") for name in DATASETS)
    lines = {
        "textcnn": [
            np.mean([accuracy(corpus, repeat) for repeat in range(FOLDS if corpus.cross_validated else 3)])
            for corpus in corpora
        ],
        "paper, non-static": list(TABLE_2["non-static"].values()),
        "paper, best of four": [max(variant[name] for variant in TABLE_2.values()) for name in DATASETS],
    }
    row("", *DATASETS, "Mean")
    for title, scores in lines.items():
        row(title, *(f"{100 * score:.1f}" for score in (*scores, np.mean(scores))))
