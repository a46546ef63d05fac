import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FILLER

from textcnn.targets import as_targets
from textcnn.text.strings import as_texts
from textcnn.training.copies import duplicate_groups, near_copy_groups
from textcnn.training.splits import dev_folds, dev_split, fold_of_each, group_numbers

NAMES = ["Ann", "Mary Jane Smith", "O'Neil", "Émile", "Bartholomew", "Li Wei", "Ms. Okafor"]
TEMPLATES = [
    ("Where is order #{number}?", NAMES),
    ("Hello, this is {name}. Order {number} has not arrived.", NAMES[:3]),
    ("{name} here: I was charged twice for invoice {number}, so please refund one of the payments", NAMES),
    ("hi it is {name} again and my account is still locked after the reset", ["ann", "bob", "li wei", "zoe"]),
    ("Please send the receipt to {name}{number}@example.com today. Thanks,\n{name}", ["Ann", "Bob"]),
    ("안녕하세요 {name}입니다. 주문번호 {number} 배송이 아직 안 왔어요", ["김철수", "이영희", "남궁민수", "박준"]),
    ("您好，我是{name}，订单{number}还没有到，请尽快帮我查询", ["王伟", "李小龙", "张敏"]),
]


def groups_of(texts):
    return near_copy_groups(as_texts(texts)).tolist()


def test_a_template_with_other_names_and_numbers_is_one_group():
    rng = np.random.default_rng(0)
    kinds = np.concatenate([np.arange(len(TEMPLATES)), rng.integers(len(TEMPLATES), size=500)])
    texts = [TEMPLATES[k][0].format(name=rng.choice(TEMPLATES[k][1]), number=rng.integers(10**6)) for k in kinds]
    assert groups_of(texts) == kinds.tolist()


@pytest.mark.parametrize(
    "texts",
    [
        ["this film is really good", "this film is really bad", "this film is not really good"],
        ["Why was I charged a fee for my transfer?", "Why was I charged a fee for my withdrawal?"],
        ["정말 재미있게 봤습니다", "정말 재미없게 봤습니다"],
        ["I REALLY LOVE THIS PRODUCT", "I REALLY HATE THIS PRODUCT"],
        ["Stocks Rally As Oil Prices Fall", "Stocks Slide As Banks Report Losses"],
        ["1 star", "5 star", "123", "456", "😀", "😡", "?!"],
    ],
)
def test_texts_that_differ_in_meaning_stay_apart(texts):
    assert groups_of(texts) == list(range(len(texts)))


def test_small_changes_do_not_chain_into_one_group():
    rng = np.random.default_rng(0)
    words, texts = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(20)], []
    for step in range(400):
        words[step % 20] = "".join(rng.choice(list("abcdefgh"), 5))
        texts.append(" ".join(words))
    assert 2 <= np.bincount(groups_of(texts)).max() <= 12
    short = [" ".join(rng.choice(FILLER, rng.integers(2, 9))) for _ in range(20_000)]
    distinct = list(dict.fromkeys(short))
    assert np.bincount(groups_of(distinct)).max() <= 3


@given(st.lists(st.text(max_size=12) | st.sampled_from(["", " A b", "a B ", "가" * 9, "a 가" * 5]), max_size=12))
def test_exact_copies_are_always_together_and_slices_change_nothing(texts):
    near, exact = groups_of(texts), duplicate_groups(as_texts(texts)).tolist()
    assert len(set(zip(near, exact, strict=True))) == len(set(exact))
    assert sorted(set(near)) == list(range(len(set(near))))
    assert near_copy_groups(as_texts(["padding", *texts, "more"])[1:-1]).tolist() == near


def test_folds_are_balanced_in_rows_and_classes_despite_large_groups():
    rng = np.random.default_rng(0)
    groups = np.concatenate([np.repeat([7000, 7001, 7002], [150, 100, 100]), np.arange(650)])
    labels = np.concatenate([np.zeros(350, int), rng.choice(3, 650, p=[0.7, 0.2, 0.1])])
    folds = fold_of_each(groups, as_targets(labels), 5, rng)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert all(np.ptp(np.bincount(folds[labels == label])) <= 1 for label in range(3))
    assert np.ptp(np.bincount(folds)) <= 1


def test_a_large_template_is_never_the_dev_rows():
    copies = np.concatenate([np.zeros(400, int), np.arange(1, 601)])
    for seed in range(20):
        split = dev_split(copies, as_targets(np.arange(1000) % 2), 0.1, np.random.default_rng(seed))
        assert not split.test[:400].any() and 99 <= split.test.sum() <= 100 and (split.train == ~split.test).all()


@pytest.mark.parametrize("customers", [3, 60])
def test_neither_a_customer_nor_a_copy_is_on_both_sides(customers):
    rng = np.random.default_rng(0)
    groups, targets = rng.integers(customers, size=600), as_targets(rng.integers(3, size=600))
    copies = np.where(rng.random(600) < 0.3, 600, np.arange(600))  # One template links all the customers.
    splits = [dev_split(copies, targets, 0.1, rng, groups), *dev_folds(copies, targets, 3, rng, groups)]
    assert len(splits) == 4
    for train, test in splits:
        assert test.sum() > 20 and train.sum() > 300
        assert not set(groups[train]) & set(groups[test]) and not set(copies[train]) & set(copies[test])


def test_blank_cells_are_not_one_group():
    numbers = group_numbers(pa.array(["a", " a ", "", None, "b", ""])).tolist()
    assert numbers[0] == numbers[1] and len(set(numbers)) == 5
