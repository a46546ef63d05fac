from textcnn.cli.options import AsJson, Data, Machine, ModelPath, Reading
from textcnn.cli.rows import labelled_for
from textcnn.cli.scores import print_scores
from textcnn.cli.terminal import print_json, say


def evaluate(model_path: ModelPath, data: Data, as_json: AsJson = False, *, reading: Reading, machine: Machine) -> None:
    """Score a model on labelled rows."""
    from textcnn import metrics
    from textcnn.data.names import listing
    from textcnn.model import load_model

    model = load_model(model_path)
    rows, targets = labelled_for(data, reading, model.labels, model.record.columns)
    unseen = targets.labels.names[len(model.labels) :]
    if unseen:
        say(f"Labels that the model never saw, counted as errors: {listing(unseen)}.")
    decisions = model.decide(rows.texts, n_jobs=machine.threads, device=machine.device)
    scores = metrics.evaluate(decisions, targets) | {"unseen_labels": list(unseen)}
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)
