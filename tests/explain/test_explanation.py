import json
import unicodedata
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import CUES, SMALL, fitted, tickets, with_positive_biases

from textcnn import TextCNNRegressor
from textcnn.errors import TextCNNError
from textcnn.explain.explanation import explain, explanations
from textcnn.explain.filters import FilterPhrases
from textcnn.explain.neighbors import neighbors
from textcnn.explain.phrases import Drivers, strongest_phrases
from textcnn.explain.positions import LocatedTokens
from textcnn.model.model import Origins
from textcnn.targets import Labels
from textcnn.text.strings import as_texts
from textcnn.text.tokenizer import Tokenizer
from textcnn.text.vocabulary import adopted


@pytest.fixture(scope="module")
def model(classifier):
    return classifier.model_


def plain_spans(model, words, label):
    """Every window of every filter and every n-gram in turn, for words that are one token each."""
    weights, ids = model.weights, model.tokenizer.library.encode(" ".join(words)).ids
    centring = np.eye(weights.classes)[label] - (0 if model.labels.multi_label else 1 / weights.classes)
    activation = {"relu": lambda x: max(x, 0), "tanh": np.tanh}[weights.activation]
    spans, feature = Counter(), 0
    for bank in weights.filters:
        width = len(bank)
        left, right = {"full": (width - 1,) * 2, "same": ((width - 1) // 2, width // 2), "valid": (0, 0)}[
            weights.padding
        ]
        x = np.pad(weights.vectors[ids].astype(float), ((left, max(right, width - left - len(ids))), (0, 0)))
        for kernel in bank.transpose(1, 0, 2):
            responses = [(x[at : at + width] * kernel).sum() for at in range(len(x) - width + 1)]
            start, value = np.argmax(responses) - left, activation(max(responses) + weights.filter_bias[feature])
            spans[" ".join(words[max(start, 0) : start + width])] += value * centring @ weights.output[:, feature]
            feature += 1
    ngrams = model.ngrams
    for number, key in enumerate(ngrams.keys.tolist() if ngrams else ()):
        gram = [(key >> shift) % 2**21 - 1 for shift in (42, 21, 0) if key >> shift]
        own = slice(*ngrams.classes.offsets[number : number + 2])
        for at in (at for at in range(len(ids)) if ids[at : at + len(gram)] == gram):
            total = centring[ngrams.classes.ids[own]] @ ngrams.weights[own]
            spans[" ".join(words[at : at + len(gram)])] += total * ngrams.scale / len(ids) ** 0.5
    return spans


def with_subwords(model, kind, pieces):
    """The model's network behind a subword tokenizer, with random vectors."""
    if kind == "WordPiece":
        library = tokenizers.Tokenizer(tokenizers.models.WordPiece({p: i for i, p in enumerate(["[UNK]", *pieces])}))
        library.normalizer = tokenizers.normalizers.BertNormalizer()
        library.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    else:
        library = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in ["<unk>", *pieces]], 0))
        library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    vectors = np.random.default_rng(0).normal(0, 1, (len(pieces) + 1, model.weights.dim)).astype(np.float16)
    weights = replace(model.weights, vectors=vectors, activation="tanh")
    tokenizer = Tokenizer.from_spec(adopted(library.to_str()))
    return replace(model, tokenizer=tokenizer, weights=weights, ngrams=None, origins=None)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"multi_label": True}, {"padding": "same", "activation": "tanh"}, {"padding": "valid", "ngrams": 0}],
)
def test_spans_are_the_winning_windows_and_the_ngram_weights(parameters):
    model = with_positive_biases(fitted(**parameters).model_)
    for text in ["please refund my parcel today", "locked", "why 환 불"]:
        for number, label in enumerate(model.labels.names):
            found, expected = explain(model, text, label), plain_spans(model, text.split(), number)
            weights = {span.text: span.weight for span in found.spans}
            assert weights == pytest.approx({key: value for key, value in expected.items() if value}, abs=5e-3)
            assert list(weights.values()) == sorted(weights.values(), reverse=True)
            logits = model.logits([text])[0]
            assert found.logit == pytest.approx(
                logits[number] - (not model.labels.multi_label) * logits.mean(), abs=1e-3
            )
            assert found.probability == pytest.approx(model.probabilities([text])[0, number])


@given(
    text=st.text(max_size=30)
    | st.lists(st.sampled_from(["refund", "ﬁ", "İ", "😀", " ", "\n", "환불", "e\u0301"])).map("".join)
)
def test_any_text_adds_up(model, multi_label_classifier, text):
    for each in (model, multi_label_classifier.model_):
        found = explain(each, text)
        assert found.bias + sum(span.weight for span in found.spans) == pytest.approx(found.logit, abs=1e-3)
        assert len({(span.start, span.end) for span in found.spans}) == len(found.spans)
        assert all(span.text == text[span.start : span.end] != "" for span in found.spans)
        assert "".join(piece.text for piece in found.pieces()) == text


def test_what_lifts_every_class_gets_no_credit(model):
    lifted = replace(model, weights=replace(model.weights, output=model.weights.output + 1))
    before, after = ({span.text: span.weight for span in explain(each, "my parcel").spans} for each in (model, lifted))
    assert after == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("cue", ["ＲＥＦＵＮＤ", "환불", unicodedata.normalize("NFD", "환불")])
def test_offsets_survive_normalisation(model, cue):
    text = f"😀 ﬁﬁ İİ\t\t{cue}  👨‍👩‍👧"
    found = explain(model, text)
    assert found.label == "billing"
    assert (text.index(cue), text.index(cue) + len(cue)) in {(span.start, span.end) for span in found.spans}
    assert max(found.pieces(), key=lambda piece: piece.weight).text in cue


@pytest.mark.parametrize(
    ("kind", "pieces"),
    [("WordPiece", ["re", "##fund", "cafe", "ᄇ", "##ᅮ", "##ᆯ"]), ("Unigram", ["▁re", "fund", "▁café", "▁불"])],
)
def test_subwords_point_at_whole_characters(model, kind, pieces):
    words = ["re", "fund", "cafe\u0301", unicodedata.normalize("NFD", "불")]
    found = explain(with_subwords(model, kind, pieces), "{}{} {} {}".format(*words))
    assert [piece.text for piece in found.pieces() if piece.text != " "] == words
    assert len({(span.start, span.end) for span in found.spans}) == len(found.spans)
    assert found.bias + sum(span.weight for span in found.spans) == pytest.approx(found.logit, abs=1e-3)


def test_a_phrase_on_its_own_has_whole_words(model):
    subwords, texts = with_subwords(model, "WordPiece", ["re", "##fund", "##ed"]), ["refunded", "(refund)", ""]
    first, second, empty = strongest_phrases(subwords, texts, subwords.decide(texts))
    assert (first, empty) == ("refunded", "")
    assert second in ("(", ")", "refund", "(refund", "refund)", "(refund)")


def test_nothing_past_max_length_is_credited(model):
    found = explain(replace(model, settings=replace(model.settings, max_length=2)), "my refund parcel courier")
    assert found.label == "billing"
    assert max(span.end for span in found.spans) == len("my refund")
    assert found.bias + sum(span.weight for span in found.spans) == pytest.approx(found.logit, abs=1e-3)


def test_a_batch_of_several_blocks_agrees_with_single_texts(model):
    texts = [*tickets(3000, seed=1)[0], "", "parcel"]
    classes = np.arange(len(texts)) % 3
    batch = list(explanations(model, texts, classes))
    for row in (0, 1, 2900, 3000, 3001):
        assert batch[row] == explain(model, texts[row], model.labels.names[classes[row]])


def test_labels_keep_their_type_and_bad_input_is_named(model):
    numbered = replace(model, labels=Labels((0, 5, 7)))
    assert [explain(numbered, "parcel", label).label for label in (None, 0, "5", np.int64(5))] == [7, 0, 5, 5]
    assert json.loads(json.dumps(explain(numbered, "a\ud800").to_json()))["text"] == "a?"
    with pytest.raises(TextCNNError, match=r"no label 'post'.*'billing'"):
        explain(model, "parcel", "post")
    with pytest.raises(TextCNNError, match="one text"):
        explain(model, ["parcel"])


def test_a_notebook_shows_markup_as_typed(model):
    text, parser, tags, data = '<img src="x"> refund &amp; {{ 1 }}', HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), data.append
    parser.feed(explain(replace(model, labels=Labels(("<u>a", "b", "c"))), text)._repr_html_())
    assert "mark" in tags and not tags & {"img", "u"}
    assert text in "".join(data) and "<u>a" in "".join(data)


@pytest.mark.parametrize("fixture", ["classifier", "multi_label_classifier"])
def test_each_class_is_driven_by_its_cues(request, fixture):
    model = request.getfixturevalue(fixture).model_
    drivers = Drivers(model)
    drivers.add(as_texts(tickets(multi_label=model.labels.multi_label)[0]))
    drivers.add(as_texts([]))
    for number, label in enumerate(model.labels.names):
        assert all(
            any(cue in driver.phrase or driver.phrase in cue for cue in CUES[label]) for driver in drivers.of(number, 3)
        )
        assert len(drivers.of(number, 3)) == 3


@pytest.mark.parametrize("variant", ["non-static", "multichannel"])
def test_neighbours_before_and_after_tuning(model, variant):
    words = ["good", "bad", "great", "##ly", "[unused0]"]
    start, tuned = np.zeros((2, 6, model.weights.dim), np.float16)
    start[1:, :2] = [[1, 0], [4, 3], [3, 4], [1, 0], [1, 0]]
    tuned[1:, :2] = [[1, 0], [-3, 4], [3, 4], [1, 0], [1, 0]]
    frozen = start * (variant == "multichannel")
    subwords = replace(
        with_subwords(model, "WordPiece", words),
        weights=replace(model.weights, vectors=tuned + frozen),
        origins=Origins(np.array([2], np.int32), (start + frozen)[[2]]),
        settings=replace(model.settings, variant=variant),
    )
    found = neighbors(subwords, "Good")
    assert [(each.word, round(each.similarity, 3)) for each in found.before] == [("bad", 0.8), ("great", 0.6)]
    assert [(each.word, round(each.similarity, 3)) for each in found.after] == [("great", 0.6), ("bad", -0.6)]
    assert neighbors(subwords, "goodly").tokens == ["good", "##ly"]
    assert neighbors(replace(subwords, origins=None), "good").before is None
    with pytest.raises(TextCNNError, match="no vector for 'zebra'"):
        neighbors(subwords, "zebra")


@pytest.fixture(scope="module")
def regressor():
    texts, labels = tickets(600)
    return TextCNNRegressor(**SMALL).fit(texts, [{"billing": 1, "login": 3, "shipping": 5}[label] for label in labels])


@pytest.mark.parametrize("text", ["please refund it", "my parcel today", "refund parcel locked " * 30, "zq xv", ""])
def test_the_weights_of_a_score_add_up_to_it(regressor, text):
    found = regressor.explain(text)
    assert found.to_json()["value"] == found.logit == pytest.approx(regressor.predict([text])[0], abs=1e-6)
    assert found.bias + sum(span.weight for span in found.spans) == pytest.approx(found.value, abs=1e-3)
    assert found.label is found.probability is None and f"score {found.value:.2f}" in found._repr_html_()


def test_phrases_raise_and_lower_a_score(regressor):
    model, texts = regressor.model_, ["why is my parcel still", "please refund it today", ""]
    spans = regressor.explain("my refund and the parcel").spans
    assert "parcel" in spans[0].text and spans[0].weight > 0 and "refund" in spans[-1].text and spans[-1].weight < 0
    high, low, empty = strongest_phrases(model, texts, model.decide(texts))
    assert "parcel" in high and "refund" in low and not empty
    drivers = Drivers(model)
    drivers.add(as_texts(tickets()[0]))
    for number, label in enumerate(["shipping", "billing"]):
        assert any(cue in drivers.of(number, 1)[0].phrase for cue in CUES[label])
    with pytest.raises(TextCNNError, match="predicts a score"):
        explain(model, "refund", "billing")


@pytest.mark.parametrize("fixture", ["classifier", "multi_label_classifier"])
def test_weights_follow_the_damping_of_unfamiliar_text(request, fixture):
    plain = replace(request.getfixturevalue(fixture).model_, familiarity=np.array([16], np.int8))
    whole, halved = (explain(each, "my parcel") for each in (plain, replace(plain, familiarity=np.array([8], np.int8))))
    assert [span.weight for span in halved.spans] == pytest.approx([span.weight / 2 for span in whole.spans])
    assert halved.bias + sum(span.weight for span in halved.spans) == pytest.approx(halved.logit, abs=1e-3)


@pytest.mark.parametrize("kind", ["words", "WordPiece", "Unigram"])
@given(
    texts=st.lists(
        st.lists(st.sampled_from(["re", "Fund", "refund", "zq", " ", " ", "\n", ",", "É", "불", "환불", "中"])).map(
            "".join
        ),
        max_size=4,
    )
)
def test_tokens_lie_where_the_library_puts_them(model, kind, texts):
    pieces = {"WordPiece": ["re", "##fund", "fund", ",", "e", "中"], "Unigram": ["▁re", "fund", "▁", "re", ",", "불"]}
    model = model if kind == "words" else with_subwords(model, kind, pieces[kind])
    located = LocatedTokens(model, as_texts(["before", *texts])[1:])
    encodings = [model.tokenizer.library.encode(text) for text in texts]
    assert located.tokens.tolist() == [encoding.ids for encoding in encodings]
    rows = located.tokens.row_of_each
    within = np.arange(len(rows)) - located.tokens.offsets[rows]
    found = [texts[row][start:end] for row, start, end in zip(rows, *located.ranges(rows, within, within), strict=True)]
    expected = [text[slice(*at)] for text, each in zip(texts, encodings, strict=True) for at in each.offsets]
    assert list(map(str.strip, found)) == list(map(str.strip, expected))


def test_each_filter_has_the_phrase_that_activates_it_most(model):
    texts, collected = tickets(120)[0], FilterPhrases(model, 3)
    for part in (texts[:50], [], ["", *texts[50:]]):
        collected.add(as_texts(part))
    features, output = model.embed(texts), model.weights.output
    for each in collected.filters():
        activations = [match.activation for match in each.phrases]
        assert activations == sorted(activations, reverse=True) and len({m.phrase for m in each.phrases}) == len(
            activations
        )
        assert max(activations, default=0) == pytest.approx(features[:, each.filter].max(), abs=1e-5)
        assert each.label == model.labels.names[output[:, each.filter].argmax()]
        for match in each.phrases[:1]:
            assert match.phrase in texts[features[:, each.filter].argmax()] and len(match.phrase.split()) <= each.width
    served = {(each.label, match.phrase) for each in collected.filters() for match in each.phrases}
    assert {label for label, phrase in served if any(cue in phrase for cue in CUES[label])} == set(CUES)
