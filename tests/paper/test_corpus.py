import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textcnn import TextCNNError
from textcnn.paper.corpus import DEV, TEST, TRAIN, cleaning, read_corpus
from textcnn.text.rules import WordSplitter

PIECES = [*"aZn't`0(),!?.-é\x85\xa0 ", "'s", "'S", "'ve", "n't", "N'T", "'re", "'d", "'ll", "'m"]


def words_of(corpus, part):
    rows = zip(corpus.examples.tokens.tolist(), corpus.labels, corpus.parts, strict=True)
    return [(label, " ".join(corpus.words[token - 1] for token in ids)) for ids, label, own in rows if own == part]


@pytest.mark.parametrize("name", ["MR", "TREC", "SST-1"])
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_cleaning_agrees_with_regular_expressions(name, text):
    expected = re.sub(r"[^A-Za-z0-9(),!?'`]", " ", text)
    if name != "SST-1":
        expected = re.sub(r"[(),!?]", r" \g<0> ", re.sub("'s|'ve|n't|'re|'d|'ll", r" \g<0>", expected))
    assert WordSplitter(cleaning(name))(text) == (expected if name == "TREC" else expected.lower()).split()


def test_rows_without_text_count_and_odd_bytes_break_no_line(data):
    (data / "custrev.all").write_bytes(b"1 wait\x85 it isn't Bad!\r\n0 \n1\n" * 10)
    corpus = read_corpus("CR", data)
    assert words_of(corpus, TRAIN) == [(1, "wait it is n't bad !"), (0, ""), (1, "")] * 10
    assert corpus.statistics({"bad", "Wait", "other"}) == (2, 2, 30, 6, 1, None)


def test_sst_trains_on_distinct_phrases_and_is_scored_on_sentences(data):
    trees = "(1 (2 Not) (4 (3 very\xa0much) (4 fun)))\n(2 (0 dull) (4 fun))\n"
    for part, times in (("train", 20), ("dev", 1), ("test", 2)):
        (data / "sst-trees" / f"{part}.txt").write_text(trees * times, "utf-8")
    fine, binary = read_corpus("SST-1", data), read_corpus("SST-2", data)
    sentences = [(1, "not very much fun"), (2, "dull fun")]
    phrases = [(2, "not"), (3, "very much"), (4, "fun"), (4, "very much fun"), (0, "dull")]
    assert sorted(words_of(fine, TRAIN)) == sorted(phrases + sentences)
    assert (words_of(fine, DEV), words_of(fine, TEST)) == (sentences, sentences * 2)
    assert sorted(words_of(binary, TRAIN)) == [
        (0, "dull"), (0, "not very much fun"), (1, "fun"), (1, "very much"), (1, "very much fun"),
    ]  # fmt: skip
    assert words_of(binary, TEST) == [(0, "not very much fun")] * 2
    assert binary.statistics(None) == (2, 4, 23, 4, None, 2)


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("MR", "rt-polarity.all", "0 fine\n2 too high\n", "line 2: expected a label from 0 to 1"),
        ("MR", "rt-polarity.all", "0 fine\n", "has 1 rows"),
        ("TREC", "TREC.test.all", "", "has 0 rows"),
        *(
            ("SST-1", "sst-trees/dev.txt", tree, "line 1: expected a tree")
            for tree in ("(2 (2 a)", "(2 a))", "(2 a) (2 b)", "3 a", "(2 (7 a) (2 b))")
        ),
    ],
)
def test_a_damaged_file_is_named(data, name, file, content, message):
    (data / file).write_text(content)
    with pytest.raises(TextCNNError, match=f"{file.rpartition('/')[2]}.*{message}"):
        read_corpus(name, data)
