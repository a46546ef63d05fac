"""Does a threshold that `evaluate` recommends on half of the rows keep its precision on the other half?

python benchmarks/thresholds.py [SET]...
"""

import sys

import corpora
import numpy as np
from timing import row

from textcnn import TextCNNClassifier
from textcnn.evaluation.outcomes import judge
from textcnn.evaluation.thresholds import CANDIDATES, PRECISIONS, counts_by_threshold, policy, recommended
from textcnn.targets import as_targets

SETS = ("banking77", "sst2", "nsmc")
SPLITS = 1000


def best_on_these_rows(outcomes, precision):
    """For comparison: the lowest threshold that reaches the precision, with no margin."""
    _, labels, errors = counts_by_threshold(outcomes)
    enough = CANDIDATES[(labels > 0) & (errors <= (1 - precision) * labels)]
    return enough[0] if len(enough) else None


def checked(halves, choose, precision):
    """For each split that gives a threshold: whether it held on the other half, and the share that it handled there."""
    chosen = ((choose(first, precision), second) for first, second in halves)
    results = [policy(second, threshold) for threshold, second in chosen if threshold is not None]
    return np.array([((each["precision"] or 0) >= precision, each["share"]) for each in results]).reshape(-1, 2)


def main(names):
    row("Data", "Rows in a half", "Precision", "Threshold given", "Held", "Rows labelled", "Held without a margin")
    row("---", *["--:"] * 6)
    held = []
    for name in names:
        split, rng = corpora.load(name), np.random.default_rng(0)
        model = TextCNNClassifier(random_state=0).fit(split.train_texts, split.train_labels).model_
        outcomes = judge(model, split.test_texts, as_targets(split.test_labels, model.labels))
        halves = [list(map(outcomes.take, np.array_split(rng.permutation(len(outcomes)), 2))) for _ in range(SPLITS)]
        for precision in PRECISIONS:
            ours = checked(halves, lambda *both: recommended(*both)["min_confidence"], precision)
            plain = checked(halves, best_on_these_rows, precision)
            means = [f"{each.mean():.1%}" if len(each) else "–" for each in (*ours.T, plain[:, 0])]
            row(name, f"{len(outcomes) // 2:,}", f"{precision:.0%}", f"{len(ours) / SPLITS:.1%}", *means)
            held.extend(ours[:, 0])
    print(f"\n{np.mean(held):.1%} of the {len(held):,} recommended thresholds held.")


if __name__ == "__main__":
    main(sys.argv[1:] or SETS)
