"""The strings that the analysis follows: members' names, their pieces, and templates that read or build them."""

import re
from functools import lru_cache
from itertools import combinations, product

from codemods import known
from codemods.flow.values import EMPTY, UNRELATED, Values, Word, of_type, union
from opscope_compat.moves import ATTRIBUTES, Owner

_MEMBERS = {
    *ATTRIBUTES,
    *known.MEMBERS[Owner.EVENT],
    *known.MEMBERS[Owner.ROW],
    *known.MEMBERS[Owner.KINETO_EVENT],
}
_PLACEHOLDER = re.compile(r"{\w*}|%s")
_READS_OLD_MEMBER = re.compile(rf"({{[\w.\[\]]*|%\()\b({'|'.join(ATTRIBUTES)})\b")
_LONGEST_TEMPLATE = 2000


def _pieces(name: str) -> set[str]:
    """`a_b` gives `a`, `a_`, `a_b`, `_`, `_b` and `b`."""
    parts = re.split("(_)", name)
    return {"".join(parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2)}


_PIECES = {"", *(piece for name in _MEMBERS for piece in _pieces(name))}
_WORDS: dict[str, Values] = {piece: frozenset([Word(piece)]) for piece in _PIECES}


def of_string(text: str) -> Values:
    if text in _WORDS:
        return _WORDS[text]
    is_template = ("{" in text or "%" in text) and len(text) <= _LONGEST_TEMPLATE
    return _of_template(text) if is_template else UNRELATED


@lru_cache(maxsize=4096)
def _of_template(text: str) -> Values:
    parts = _PLACEHOLDER.split(text)
    builds_name = len(parts) == 2 and _PIECES.issuperset(parts) and len("".join(parts)) > 3
    if builds_name or _READS_OLD_MEMBER.search(text):
        return _WORDS.setdefault(text, frozenset([Word(text)]))
    return UNRELATED


def texts(values: Values) -> list[str]:
    return [word.text for word in of_type(Word, values)]


def are_all_known(values: Values) -> bool:
    return bool(values) and all(isinstance(value, Word) for value in values)


def joined(parts: list[Values]) -> Values:
    """The strings that result from putting one of each part after another."""
    result = _WORDS[""]
    for part in parts:
        pieces = (_WORDS.get(left + right, UNRELATED) for left, right in product(texts(result), texts(part)))
        is_open = not all(isinstance(value, Word) for value in result | part)
        result = union(pieces) | (UNRELATED if is_open else EMPTY)
    return result


def filled(template: str, values: Values) -> Values:
    """`template.format(value)` or `template % value`."""
    parts = _PLACEHOLDER.split(template)
    return joined([of_string(parts[0]), values, of_string(parts[1])]) if len(parts) == 2 else UNRELATED


def replaced(text: str, old: Values, new: Values) -> Values:
    results = (_WORDS.get(text.replace(*pair), UNRELATED) for pair in product(texts(old), texts(new)))
    return union(results) | (EMPTY if all(isinstance(value, Word) for value in old | new) else UNRELATED)
