from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn._utils.percent import percent
from textcnn._utils.terminal import escape_controls
from textcnn.cli.options import AsJson, ModelPath
from textcnn.cli.reading import Reading, rows_for
from textcnn.cli.terminal import print_json, print_table, say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    from textcnn.model import Model

_CURVE_ROWS = 25


def inspect(
    model_path: ModelPath,
    data: Annotated[
        list[str] | None,
        Option("--data", metavar="DATA", help="Show the phrases that most drive each class in these texts."),
    ] = None,
    filters: Annotated[
        bool,
        Option("--filters", help="With --data, show each filter's strongest phrases and the class that it serves."),
    ] = False,
    word: Annotated[
        str | None, Option("--neighbors", metavar="WORD", help="Show a word's nearest words, before and after tuning.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Phrases for each class or filter, or neighbours.")] = 5,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Describe a model, the phrases behind its classes and filters, or a word's neighbours."""
    from textcnn.explain.filters import FilterPhrases
    from textcnn.explain.neighbors import neighbors
    from textcnn.explain.phrases import Drivers
    from textcnn.model import load_model

    if filters and not data:
        raise TextCNNError("A model keeps no texts, so --filters needs some to find phrases in. Add --data DATA.")
    model = load_model(model_path)
    facts = _facts(model, Path(model_path))
    if word is not None:
        facts["neighbors"] = asdict(neighbors(model, word, top))
    if data:
        drivers, matches = Drivers(model), FilterPhrases(model, top)
        for rows in rows_for(data, reading, model):
            drivers.add(rows.texts)
            if filters:
                matches.add(rows.texts)
        facts["phrases"] = {name: list(map(asdict, drivers.of(at, top))) for at, name in enumerate(drivers.names)}
        if filters:
            facts["filters"] = list(map(asdict, matches.filters()))
    if as_json:
        print_json(facts)
        return
    if word is not None:
        _print_neighbors(facts["neighbors"])
    elif not filters:
        _print_facts(facts)
    if filters:
        _print_filters(facts["filters"], "score" if facts["regression"] else "label")
    elif data:
        print()
        lines = (
            [name, " | ".join(f"{each['phrase']} ({each['texts']:,})" for each in phrases)]
            for name, phrases in facts["phrases"].items()
        )
        print_table(["score" if facts["regression"] else "label", "phrases (texts)"], lines, left=2)


def _facts(model: Model, path: Path) -> dict[str, Any]:
    """These keys are part of the interface, whatever the code calls the same things."""
    from textcnn.heads import Score, Sigmoid, Softmax

    weights, head = model.weights, model.head
    arrays = (weights.vectors, *weights.filters, weights.filter_bias, weights.output, weights.output_bias)
    sigmoid = head if isinstance(head, Sigmoid) else Sigmoid()
    return {
        "bytes": path.stat().st_size,
        "parameters": sum(array.size for array in arrays),
        "vocabulary": model.tokenizer.size,
        "voting_ngrams": len(model.ngrams.keys) if model.ngrams else 0,
        "labels": model.labels.names,
        "multi_label": model.labels.multi_label,
        "regression": isinstance(head, Score),
        "thresholds": None if model.thresholds is None else model.thresholds.tolist(),
        "label_noise": head.noise if isinstance(head, Softmax) else 0.0,
        "gain": sigmoid.gain,
        "rivalry": sigmoid.exponent,
        "slope": sigmoid.slope,
        "settings": asdict(model.settings),
        **model.record.to_json(),
    }


def _print_facts(facts: dict[str, Any]) -> None:
    labels, curve, coverage = facts["labels"], facts["curve"], facts["coverage"]
    covering = "" if coverage is None else f", covering {percent(coverage)} of the training words whole"
    summary = {
        "size": f"{facts['bytes'] / 1e6:.1f} MB; {facts['parameters']:,} parameters",
        "vectors": f"{facts['vectors']}{covering}; {facts['vocabulary']:,} tokens",
        "n-grams": f"{facts['voting_ngrams']:,} with weights, beside the network",
        "trained on": f"{facts['rows']:,} rows, {facts['dev_rows']:,} dev rows, seed {facts['seed']}",
        **_teaching(facts),
        "temperature": f"{facts['temperature']:.2f}",
    }
    if facts["regression"]:
        summary["predicts"] = f"a score from {labels[0]:g} to {labels[-1]:g}"
    elif facts["multi_label"]:
        thresholds = zip(labels, facts["thresholds"], strict=True)
        summary["normalisation exponent"] = f"{facts['rivalry']:.2f}"
        summary["classes"] = f"{len(labels):,}; multi-label, each given above its threshold"
        summary["labels"] = ", ".join(f"{label} ({level:.2f})" for label, level in thresholds)
    else:
        summary["label noise"] = f"{facts['label_noise']:.0%}" if facts["label_noise"] else "none found"
        summary["classes"] = f"{len(labels):,}; each text gets one"
        summary["labels"] = ", ".join(map(str, labels))
    print_table(["model", ""], summary.items(), left=2)
    print()
    settings = ((name, "unset" if value is None else value) for name, value in facts["settings"].items())
    print_table(["setting", "value"], settings, left=2)
    print()
    best, step = facts["best_epoch"], -(-len(curve) // _CURVE_ROWS)
    epochs = (
        [
            number,
            f"{epoch['loss']:.4f}",
            "" if epoch["dev_score"] is None else f"{epoch['dev_score']:.2%}",
            "kept" * (number == best),
        ]
        for number, epoch in enumerate(curve, 1)
        if number in (1, best, len(curve)) or number % step == 0
    )
    print_table(["epoch", "loss", "dev score", ""], epochs, left=0)


def _teaching(facts: dict[str, Any]) -> dict[str, str]:
    if not (record := facts["teaching"]):
        return {}
    sources = {"unlabelled_rows": "unlabelled rows", "spans": "spans of the labelled texts"}
    texts = " and ".join(f"{record[key]:,} {name}" for key, name in sources.items() if record.get(key))
    teachers = " and ".join(filter(None, map(record.get, ("teacher", "second_teacher"))))
    how = f"{teachers or 'self-training'}, on {texts}"
    if record.get("class_names_only"):
        how += ", from the class names alone"
        how += "" if facts["dev_rows"] else "; its confidence has not been checked against real labels"
    return {"taught by": how if record.get("used") else f"the labels alone, which did better than {how}"}


def _print_filters(filters: list[dict[str, Any]], serves: str) -> None:
    """Class by class, the filters that matter most first."""

    def order(each: dict[str, Any]) -> tuple[str, float]:
        return each["label"], -each["weight"] * max((match["activation"] for match in each["phrases"]), default=0)

    lines = (
        [
            each["label"],
            each["filter"],
            each["width"],
            f"{each['weight']:+.2f}",
            " | ".join(match["phrase"] for match in each["phrases"]) or "(never active)",
        ]
        for each in sorted(filters, key=order)
    )
    print_table([serves, "filter", "width", "weight", "strongest phrases"], lines, left=5)


def _print_neighbors(found: dict[str, Any]) -> None:
    if len(found["tokens"]) > 1:
        print(escape_controls(f"The vector of {found['word']} is the mean of {', '.join(found['tokens'])}.\n"))
    if found["before"] is None:
        say("This model does not keep its starting vectors. Inspect the one that it was exported from to see both.")
    columns = {
        f"{when} tuning": [f"{each['word']} ({each['similarity']:.2f})" for each in found[when]]
        for when in ("before", "after")
        if found[when] is not None
    }
    print_table(list(columns), zip(*columns.values(), strict=True), left=2)
