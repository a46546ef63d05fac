"""The tokenizer's inner loops: UTF-8 to normalised words, and words to ids, exactly as `tokenizers` does it."""

from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import inlined, kernel, part, prefetch, select
from textcnn.text.fast.word_cache import END, START, TEXT, next_chunks, recall, remember

WORD_LEVEL, WORD_PIECE, UNIGRAM = range(3)
BREAK = ord(" ")  # Among code points: the end of a word. In `Alphabet.codes`: the end of a chunk too.
ASK = 0  # In `Alphabet.codes`: only the library can say.
_ABSENT, _PREFIX = -2, -1
SEED, FACTOR = np.uint64(0x243F6A8885A308D3), np.uint64(0x9E3779B97F4A7C15)


class Lexicon(NamedTuple):
    """The vocabulary, as a hash table of its pieces and their prefixes. A string is known by its 64-bit hash."""

    model: int
    cells: np.ndarray  # uint64 (2**bits, 2): a hash, or 0 if free; an id plus 1, or 0 for a mere prefix
    shift: int  # 64 - bits
    unknown: int
    continuing: np.uint64  # WordPiece: the hash of the mark on pieces that continue a word,
    longest: int  # and the longest word that is split at all.
    scores: np.ndarray  # Unigram: float64 (vocabulary,), log probabilities,
    unknown_score: float  # and that of a character outside the vocabulary.


class Scratch(NamedTuple):
    """For one text: three entries for each of its bytes, and three more."""

    symbols: np.ndarray  # int32: the code points of its words, with a spare place before each word
    words: np.ndarray  # int64 (words, 3): a word's start and end in `symbols`, and its hash
    best: np.ndarray  # float64: within a word, the best score of a split up to each place,
    last: np.ndarray  # int32 (places, 2): and the start and id of that split's last piece
    chunks: np.ndarray  # int64 (any number, 5), for `next_chunks`


@inlined
def extend(key: int, symbol: int) -> int:
    """The hash of a string with one more character."""
    return (np.uint64(key) + np.uint64(symbol)) * np.uint64(FACTOR)  # type: ignore[return-value]


@inlined
def _cell(lexicon: Lexicon, key: int) -> int:
    """Where the key is, or the free cell where it would go."""
    cell = key >> np.uint64(lexicon.shift)
    while lexicon.cells[cell, 0] != key and lexicon.cells[cell, 0] != 0:
        cell = cell + np.uint64(1) & np.uint64(len(lexicon.cells) - 1)
    return cell  # type: ignore[return-value]


@inlined
def _find(lexicon: Lexicon, key: int) -> int:
    cell = _cell(lexicon, key)
    return np.int64(lexicon.cells[cell, 1]) - 1 if lexicon.cells[cell, 0] else _ABSENT  # type: ignore[return-value]


@kernel
def fill(lexicon: Lexicon, symbols: np.ndarray, offsets: np.ndarray) -> bool:
    """Enter each piece `symbols[offsets[id]:offsets[id + 1]]`. False if they would take over half of the table."""
    room = len(lexicon.cells) // 2
    for piece in range(len(offsets) - 1):
        key = SEED
        for at in range(offsets[piece], offsets[piece + 1]):
            key = extend(key, symbols[at])
            whole = at + 1 == offsets[piece + 1]
            if whole or lexicon.model != WORD_LEVEL:
                cell = _cell(lexicon, key)
                room -= lexicon.cells[cell, 0] == 0
                if room < 0:
                    return False
                lexicon.cells[cell, 0] = key
                if whole:
                    lexicon.cells[cell, 1] = piece + 1
    return True


@part
def _longest_first(lexicon: Lexicon, word: np.ndarray, ids: np.ndarray, first: int) -> int:
    """WordPiece: take the longest piece again and again. A word that cannot be covered so is one unknown token."""
    count, start, seed, length = first, 0, SEED, len(word)
    while start < length:
        key, token = seed, _PREFIX
        for at in range(start, length):
            key = extend(key, word[at])
            found = _find(lexicon, key)
            if found == _ABSENT:
                break
            if found != _PREFIX:
                token, start = found, at + 1
        if token == _PREFIX:
            ids[first] = lexicon.unknown
            return first + 1
        ids[count] = token
        count, seed = count + 1, np.uint64(lexicon.continuing)
    return count


@part
def _likeliest(lexicon: Lexicon, scratch: Scratch, word: np.ndarray, ids: np.ndarray, first: int) -> int:
    """Unigram: the split with the highest sum of scores, by Viterbi's algorithm. A run of unknowns is one token."""
    best, last, length = scratch.best, scratch.last, len(word)
    best[0] = 0.0
    for end in range(1, length + 1):
        best[end] = -np.inf
        last[end, 0], last[end, 1] = end - 1, lexicon.unknown
        key = SEED
        for symbol in word[end - 1 : end + 2]:
            key = extend(key, symbol)
            prefetch(lexicon.cells, 2 * (key >> np.uint64(lexicon.shift)))
    for start in range(length):
        key = SEED
        for end in range(start + 1, length + 1):
            key = extend(key, word[end - 1])
            found = _find(lexicon, key)
            if found >= 0 or end == start + 1:
                score = best[start] + (lexicon.scores[found] if found >= 0 else lexicon.unknown_score)
                if score > best[end]:
                    best[end] = score
                    last[end, 0], last[end, 1] = start, found if found >= 0 else lexicon.unknown
            if found == _ABSENT:
                break
    count, end = first, length
    while end > 0:
        if not (count > first and last[end, 1] == ids[count - 1] == lexicon.unknown):
            ids[count] = last[end, 1]
            count += 1
        end = last[end, 0]
    for at in range((count - first) // 2):
        ids[first + at], ids[count - 1 - at] = ids[count - 1 - at], ids[first + at]
    return count


@inlined
def _emit(lexicon: Lexicon, scratch: Scratch, word: np.ndarray, key: int, ids: np.ndarray, count: int) -> int:
    """Append the ids of a word whose hash is `key`, and return the new count."""
    if lexicon.model == UNIGRAM:
        return _likeliest(lexicon, scratch, word, ids, count)
    found = _find(lexicon, key) if len(word) <= lexicon.longest else lexicon.unknown
    if found < 0 and lexicon.model == WORD_PIECE:
        return _longest_first(lexicon, word, ids, count)
    ids[count] = found if found >= 0 else lexicon.unknown
    return count + 1


@kernel
def encode_words(
    lexicon: Lexicon, scratch: Scratch, symbols: np.ndarray, offsets: np.ndarray, ids: np.ndarray, ends: np.ndarray
) -> None:
    """Ids of words that the library has normalised. `ends[i + 1]` is the count of ids after word `i`."""
    for index in range(len(offsets) - 1):
        key, word = SEED, symbols[offsets[index] : offsets[index + 1]]
        for symbol in word:
            key = extend(key, symbol)
        ends[index + 1] = _emit(lexicon, scratch, word, key, ids, ends[index])


@inlined
def _add(scratch: Scratch, state: tuple[int, int, int, int], symbol: int, seed: int) -> tuple[int, int, int, int]:
    """Take one more symbol. `state` is the finished words, the open word's start and end, and its hash.

    It does not branch: a processor cannot guess where words end, and a wrong guess costs more than a word.
    """
    words, start, end, key = state
    row, ends_word = np.uint64(words), symbol == BREAK
    scratch.symbols[np.uint64(end)] = symbol
    scratch.words[row, 0], scratch.words[row, 1], scratch.words[row, 2] = start, end, key
    key = select(ends_word, seed, np.int64(extend(key, symbol)))
    return words + (ends_word & (end > start)), select(ends_word, end + 1, start), end + 1, key


@part
def _find_words(
    codes: np.ndarray, records: np.ndarray, seed: int, data: np.ndarray, at: int, end: int, scratch: Scratch
) -> int:
    """Normalise `data[at:end]` into `scratch`, and return the number of words.

    A chunk (what lies between ASCII spaces) that the alphabet cannot normalise is entered in place of its words, as
    its start in `data`, minus its end, and no hash.
    """
    state, chunk, words_before, tail = (0, 1, 1, seed), at, 0, 0
    while at < end:
        point = np.int64(data[np.uint64(at)])
        if point >= 0x80:
            size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
            point &= 0x7F >> size
            for _ in range(min(size, end - at) - 1):
                at += 1
                point = point << 6 | data[np.uint64(at)] & 0x3F
        at += 1
        code = np.int64(codes[np.uint64(point)])
        if code > ASK:
            state, tail = _add(scratch, state, code, seed), 0
            chunk, words_before = select(code == BREAK, at, chunk), select(code == BREAK, state[0], words_before)
            continue
        head, next_tail, size = records[-code], records[1 - code], records[2 - code]
        if code == ASK or 0 < head < tail:
            while at < end and not (data[at] < 0x80 and codes[data[at]] == BREAK):
                at += 1
            scratch.words[words_before, 0], scratch.words[words_before, 1] = chunk, -at
            state = (words_before + 1, state[2] + 1, state[2] + 1, seed)
            continue
        tail = next_tail if size else max(tail, next_tail)
        for index in range(3 - code, 3 - code + size):
            state = _add(scratch, state, np.int64(records[index]), seed)
    return _add(scratch, state, BREAK, seed)[0]


@inlined
def _encode_chunk(
    lexicon: Lexicon, scratch: Scratch, codes: np.ndarray, records: np.ndarray, mark: int,
    data: np.ndarray, chunk: np.ndarray, ids: np.ndarray, count: int, left: np.ndarray, skipped: int,
) -> tuple[int, int]:  # fmt: skip
    """Append to `ids` and `left`, and return their new counts."""
    seed = np.int64(extend(SEED, mark) if mark else SEED)
    for index in range(_find_words(codes, records, seed, data, chunk[START], chunk[END], scratch)):
        start, end, key = scratch.words[index, 0], scratch.words[index, 1], np.uint64(scratch.words[index, 2])
        if end < 0:
            left[skipped, 0], left[skipped, 1], left[skipped, 2], left[skipped, 3] = start, -end, count, chunk[TEXT]
            skipped += 1
        else:
            scratch.symbols[start - 1] = mark
            count = _emit(lexicon, scratch, scratch.symbols[start - (mark > 0) : end], key, ids, count)
    return count, skipped


@kernel
def encode_texts(
    lexicon: Lexicon, scratch: Scratch, codes: np.ndarray, records: np.ndarray, mark: int, cache: np.ndarray,
    data: np.ndarray, offsets: np.ndarray, ids: np.ndarray, ends: np.ndarray, left: np.ndarray,
) -> int:  # fmt: skip
    """Ids of the UTF-8 texts in `data`. `codes`, `records` and `mark` are an `Alphabet`'s.

    Each chunk that the library has to normalise is left out, and gets a row in `left`: its start and end in `data`,
    the place in `ids` where it belongs, and its text. Returns the number of such rows.
    """
    count, skipped, text, at = 0, 0, 0, offsets[0]
    while text < len(offsets) - 1:
        listed, text, at = next_chunks(cache, data, offsets, text, at, scratch.chunks)
        for index in range(listed):
            chunk = scratch.chunks[np.uint64(index)]
            known = recall(cache, chunk, ids, count)
            if known >= 0:
                count += known
            else:
                first, earlier = count, skipped
                count, skipped = _encode_chunk(
                    lexicon, scratch, codes, records, mark, data, chunk, ids, count, left, skipped
                )
                if skipped == earlier:
                    remember(cache, chunk, ids, first, count - first)
            ends[np.uint64(chunk[TEXT] + 1)] = count
    return skipped
