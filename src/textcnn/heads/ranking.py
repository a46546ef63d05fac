def probabilities_of(logits, multi_label, link):  # type: ignore[no-untyped-def]
    return link.probabilities(logits)
