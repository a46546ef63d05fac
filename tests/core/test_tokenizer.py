import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from core.pretrained import LETTERS, WORDS, byte_pairs, unigram, word_piece
from hypothesis import given, settings
from hypothesis import strategies as st

from textcnn import TextCNNError
from textcnn.text.fast.encoder import CompiledEncoder
from textcnn.text.rules import word_rules
from textcnn.text.strings import MAX_TEXT_BYTES, as_texts, map_blocks
from textcnn.text.tokenizer import Tokenizer
from textcnn.text.vocabulary import adopted, extended, missing_pieces, unmarked, word_level

SPECS = {
    "words": word_level(word_rules(syllables=True), dict.fromkeys([*WORDS, *LETTERS, "n't", "'s", "do", "ab"])),
    "uncased": adopted(word_piece().to_str()),
    "cased": adopted(word_piece(lowercase=False).to_str()),
    "unigram": adopted(unigram().to_str()),
    "unmarked": unmarked(adopted(unigram().to_str())),
}
TOKENIZERS = {name: Tokenizer.from_spec(spec) for name, spec in SPECS.items()}
# Characters that normalisation joins, reorders, expands or removes, and others that end words.
TRICKY = [
    *LETTERS, *" \t\n\r\0\x01\x0b\x85\xa0\u200b\u200d\u3000\ufeff\ufffd▁’İßΣﬁ㈜ﷺ²ㅋㅠㄳ하ｶﾞ☃😀🏽\ufe0f",
    *"\u0301\u0316\u0323\u0334\u0e38\u0e33\u093c\u094d\u09c7\u09be\u3099",
    "n't", "'s", "ab", "refund", "[PAD]", "<mask>",
]  # fmt: skip
TEXTS = st.lists(
    st.one_of(st.text(max_size=12), st.lists(st.sampled_from(TRICKY), max_size=12).map("".join)), max_size=8
)


def pieces(tokenizer, text):
    return [tokenizer.pieces[index] for index in tokenizer.encode(as_texts([text])).ids]


@pytest.mark.parametrize("name", SPECS)
@settings(max_examples=200)
@given(texts=TEXTS)
def test_the_compiled_path_gives_the_librarys_ids(name, texts):
    tokenizer = TOKENIZERS[name]
    assert isinstance(tokenizer.encode_block, CompiledEncoder)
    assert tokenizer.encode(as_texts(texts)).tolist() == [tokenizer.library.encode(text).ids for text in texts]


@pytest.mark.parametrize("name", SPECS)
def test_it_does_so_for_every_pair_of_tricky_characters_in_a_vocabulary_that_tells_them_apart(name):
    texts = [first + between + second for first in TRICKY for second in TRICKY for between in ("", "\x01")]
    tokenizer = Tokenizer.from_spec(extended(SPECS[name], missing_pieces(SPECS[name], as_texts(texts), None)))
    assert tokenizer.encode(as_texts(texts), 2).tolist() == [tokenizer.library.encode(text).ids for text in texts]


@pytest.mark.parametrize("name", SPECS)
def test_remembered_chunks_are_told_apart_at_every_length_and_when_their_hashes_collide(name):
    rng = np.random.default_rng(0)
    alike = ["ab" * 9, "a" * 18, "a\0" * 9, "a," * 9, "한" * 6]
    chunks = [word[:size] + end for word in alike for size in range(19) for end in ("", "b", "\0")]
    chunks += map("".join, rng.choice([*"abcdefghij,"], (20_000, 6)))
    texts = [
        " ".join(chunks[index] for index in rng.integers(rng.choice([285, len(chunks)]), size=size))
        for size in rng.integers(12, size=6000)
    ]
    tokenizer = Tokenizer.from_spec(extended(SPECS[name], missing_pieces(SPECS[name], as_texts(texts), None)))
    expected = [tokenizer.library.encode(text).ids for text in texts]
    for _ in range(2):
        assert tokenizer.encode(as_texts(texts), 2).tolist() == expected


@pytest.mark.parametrize("name", SPECS)
def test_composed_and_decomposed_text_are_the_same(name):
    text = "café 한국어"
    assert pieces(TOKENIZERS[name], unicodedata.normalize("NFD", text)) == pieces(TOKENIZERS[name], text)


def test_words_are_split_from_clitics_and_punctuation():
    assert pieces(TOKENIZERS["words"], "Don’t, it's 中文!") == ["do", "n't", ",", "it", "'s", "中", "文", "!"]


def test_an_adopted_tokenizer_does_not_truncate_pad_or_see_special_tokens():
    assert pieces(TOKENIZERS["uncased"], "refund " * 300) == ["refund"] * 300
    assert "[PAD]" not in pieces(TOKENIZERS["uncased"], "a [PAD]")
    assert 0 not in TOKENIZERS["unigram"].encode(as_texts(["<mask>"])).ids


def test_without_marks_a_piece_has_the_id_of_its_likelier_form_wherever_it_stands():
    spec = SPECS["unigram"]
    vocabulary = [["<unk>", 0.0], ["▁", -1.0], ["▁한", -2.0], ["한", -3.0], ["▁국", -3.0], ["국", -2.0], ["▁어", -4.0]]
    tokenizer = Tokenizer.from_spec(unmarked(spec | {"model": spec["model"] | {"vocab": vocabulary, "unk_id": 0}}))
    assert tokenizer.encode(as_texts(["한국어", "한 국 어"])).tolist() == [[2, 5, 6]] * 2
    assert unmarked(SPECS["uncased"]) == SPECS["uncased"]


def test_an_emoji_spares_its_word_and_a_recurring_one_gets_its_own_row():
    spec = SPECS["uncased"]
    tokenizer = Tokenizer.from_spec(extended(spec, missing_pieces(spec, as_texts(["😀 refund😀 😡"]), None)))
    assert pieces(tokenizer, "refund😀😡") == ["refund", "😀", "[UNK]"]


def test_other_kinds_of_tokenizer_run_through_the_library():
    library, text = byte_pairs(), "my  refund\n 한국"
    assert Tokenizer.from_spec(adopted(library.to_str())).encode(as_texts([text])).tolist() == [
        library.encode(text).ids
    ]


@pytest.mark.parametrize(
    "holder",
    [
        list, tuple, iter, pa.array, pl.Series, pd.Series, lambda t: np.array(t, object),
        lambda t: pd.Series(t, dtype=object), lambda t: pd.Series(t, dtype="category"),
        lambda t: pd.Series(t, dtype="string", index=[7, 5, 6]), lambda t: pd.DataFrame({"text": t}),
        lambda t: pl.DataFrame({"text": t}), lambda t: pa.table({"text": t}), lambda t: pa.array(["x", *t])[1:],
        lambda t: pa.chunked_array([t[:1], t[1:]]), lambda t: pa.array(t).dictionary_encode(),
    ],
)  # fmt: skip
def test_texts_come_from_any_column_and_a_missing_one_is_empty(holder):
    texts = as_texts(holder(["refund", None, "a"]))
    assert texts.to_pylist() == ["refund", "", "a"]
    assert TOKENIZERS["words"].encode(texts).lengths.tolist() == [1, 0, 1]


def test_a_long_list_keeps_its_order_and_its_row_numbers():
    texts = [str(row) * (row % 200) for row in range(30_001)]
    assert pa.concat_arrays(map_blocks(lambda block: block, texts, 2, 2)).to_pylist() == texts
    with pytest.raises(TextCNNError, match="Text 30001 is int"):
        map_blocks(len, [*texts, 1], 2, 2)


def test_a_lone_surrogate_and_nan_are_harmless():
    assert as_texts(["a\ud83db", float("nan")]).to_pylist() == ["a?b", ""]


@pytest.mark.parametrize(
    ("texts", "message"),
    [("abc", "one string"), ([1], "Text 0 is int"), (np.array([["a", "b"]]), "one column"), (None, "list of texts")],
)
def test_what_is_not_a_column_of_texts_is_refused(texts, message):
    with pytest.raises(TextCNNError, match=message):
        as_texts(texts)


def test_a_text_above_the_limit_is_refused():
    with pytest.raises(TextCNNError, match="limit"):
        TOKENIZERS["words"].encode(as_texts(["a" * (MAX_TEXT_BYTES + 1)]))
