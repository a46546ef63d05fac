"""When two names or labels are the same, and which column names suggest a text or a label."""

import re
import unicodedata

TEXT_NAMES = frozenset(
    """text texts sentence sentences document review reviews comment comments message messages body content tweet
    utterance query question description subject title headline summary abstract feedback sms phrase narrative
    complaint verbatim texte texto testo tekst kommentar nachricht beschreibung commentaire comentario mensaje
    текст 텍스트 내용 문장 리뷰 본문 댓글 제목 文本 内容 评论 标题 正文 テキスト 本文""".split()  # noqa: SIM905
)
LABEL_NAMES = frozenset(
    """label labels class classes category categories intent sentiment target topic topics tag tags polarity emotion
    kategorie klasse catégorie categorie classe étiquette categoría categoria etiqueta clase
    метка категория 라벨 레이블 분류 카테고리 감정 标签 类别 分类 ラベル カテゴリ""".split()  # noqa: SIM905
)
SCORE_NAMES = frozenset(
    "score scores rating ratings stars grade mark y bewertung note nota оценка 점수 평점 별점 评分 分数 評価".split()  # noqa: SIM905
)
_INCIDENTAL = frozenset(
    """id idx index date time timestamp created updated length count url author annotator confidence probability
    split fold filename""".split()  # noqa: SIM905
)
_PREDICTED = re.compile(
    r"\b(?:predict(?:ed|ions?)?|preds?|suggest(?:ed|ions?)|vorhersage|pr[eé]dic[ct]i[oó]n)\b|예측|预测|予測"
)
_WRITTEN = re.compile(r"(?:new )*(?:confidence|explanation|embedding)(?: \d+)*")

NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")  # Dates and lists of numbers too.
_WHOLE_NUMBER = re.compile(r"^(-?(?:0|[1-9]\d*))\.0+$")


def tidy(text: str) -> str:
    """Compose accents and drop the space, visible or not, around `text`."""
    return unicodedata.normalize("NFC", text.strip().strip("\ufeff\u200b").strip())


def fold(text: str) -> str:
    return tidy(text).casefold()


def whole(label: str) -> str:
    """Spell `1.0` as `1`."""
    return _WHOLE_NUMBER.sub(r"\1", label)


def label_key(label: str) -> str:
    """The same for spellings that differ in case, spacing, the width of letters, or a full stop at the end."""
    key = label.casefold() if label.isascii() else unicodedata.normalize("NFKC", fold(label))
    key = whole(" ".join(key.split()))
    return key[:-1] if key.endswith((".", "。")) and key[-2:-1].isalnum() else key


def name_key(name: str) -> str:
    """`Review Text`, `review_text` and `reviewText` all give `review text`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold())) or fold(name)


def suggests(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether a column name holds one of the words: `review_text` does, but `review_id` only describes one."""
    words = name_key(name[:100]).split()
    return len(words) <= 3 and not vocabulary.isdisjoint(words) and not is_incidental(name)


def is_incidental(name: str) -> bool:
    """Whether a column holds a fact about the row, such as its id or date, and so neither its text nor its class."""
    return not _INCIDENTAL.isdisjoint(name_key(name[:100]).split())


def is_result(name: str) -> bool:
    """Whether a column holds a model's output: textcnn writes such a column, or its name says "predicted"."""
    key = name_key(name[:200])
    return bool(_PREDICTED.search(key) or _WRITTEN.fullmatch(key))


def unused(name: str, taken: set[str]) -> str:
    """Claim `name`, or else the first of `name_2`, `name_3`, ... that is free in any letter case."""
    candidate, number = name, 1
    while fold(candidate) in taken:
        number += 1 if number < 20 else len(taken)
        candidate = f"{name}_{number}"
    taken.add(fold(candidate))
    return candidate


def listing(names: list[str], most: int = 12) -> str:
    """Quote some names for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
