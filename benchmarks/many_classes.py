"""Made-up data with any number of classes: real English texts, each with words of its class mixed in."""

from collections import Counter
from functools import cache

import numpy as np
from corpora import Split, unseen_english


@cache
def many_classes(classes, rows=50_000, test_rows=10_000):
    """Classes are equally common. Each has four words, which other classes may share, and a text gets two of them."""
    rng, texts = np.random.default_rng(0), [text.split()[:24] for text in unseen_english()[: rows + test_rows]]
    counts = Counter(word for text in texts for word in text if word.isalpha() and word.islower())
    words = [word for word, _ in counts.most_common(8500)[500:]]
    cues, labels = rng.choice(words, (classes, 4)), rng.permutation(len(texts)) % classes
    for text, label in zip(texts, labels, strict=True):
        for cue in rng.permutation(cues[label])[:2]:
            text.insert(rng.integers(len(text) + 1), cue)
    texts, names = list(map(" ".join, texts)), [f"c{label}" for label in labels]
    return Split(texts[:rows], names[:rows], texts[rows:], names[rows:])
