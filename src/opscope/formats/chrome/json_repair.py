"""Mends what Kineto gets wrong: it pastes names and values into its JSON without escaping them."""

import json
import re
from typing import Any, NamedTuple

LENIENT = json.JSONDecoder(strict=False, parse_constant=str)
"""Takes control characters in strings, and gives NaN and Infinity as text, which any viewer accepts."""
UNREADABLE = (ValueError, RecursionError)

_NAME = re.compile(r'("name":\s*)"(.*?)"(?=,\s*"(?:pid|tid|ts|ph|cat)":)', re.DOTALL)
_KINETOS_NAME = re.compile(r'("name":\s*)"(.*?)"(?=,\s*"pid":[^,]{1,40},\s*"tid":)', re.DOTALL)
_NAME_IN_ARGS = re.compile(r'("args":\s*\{\s*"\w+":\s*)"(.*)"(?=\s*\}\s*\}\Z)', re.DOTALL)
_BLANK = re.compile(r'(?<=":)(?=\s*[,}])')
_ARGS = re.compile(r',\s*"args":\s*\{')
_KEY = re.compile(r'"([^"\\\n]{1,200})"\s*:\s*')
_NEXT_MEMBER = re.compile(r',\s*(?="[^"\\\n]{1,200}"\s*:)')
_MOST_LOST_MEMBERS = 100


class Mended(NamedTuple):
    event: Any
    has_lost_arguments: bool = False


def _parsed(text: str) -> Any:
    try:
        return LENIENT.decode(text)
    except UNREADABLE:
        return None


def _escaped(string: re.Match[str]) -> str:
    return string[1] + json.dumps(string[2])


def members(text: str) -> tuple[dict[str, Any], int]:
    """Those that can be read of the members in `text`, and how many cannot."""
    found: dict[str, Any] = {}
    at, lost = 0, 0
    while lost < _MOST_LOST_MEMBERS and (key := _KEY.search(text, at)):
        try:
            value, at = LENIENT.raw_decode(text, key.end())
            is_whole = text[at : at + 100].lstrip()[:1] in ("", ",", "}")
        except UNREADABLE:
            is_whole = False
        if is_whole:
            found.setdefault(key[1], value)
        else:
            lost += 1
            following = _NEXT_MEMBER.search(text, key.end())
            at = following.end() if following else len(text)
    return found, lost


def mended(text: str) -> Mended:
    """An event from its damaged text. It is None if too little can be read."""
    if text.count('"name":') > 10:  # no event of Kineto's, and the patterns would take long
        return Mended(None)
    with_name = (_KINETOS_NAME if _KINETOS_NAME.search(text) else _NAME).sub(_escaped, text, count=1)
    for attempt in (with_name, _BLANK.sub("null", with_name)):
        if event := _parsed(attempt):
            return Mended(event)
    opening = _ARGS.search(with_name)
    event = _parsed(with_name[: opening.start()] + "}") if opening else None
    if opening is None or not isinstance(event, dict):
        return Mended(None)
    if event.get("ph") == "M" and (whole := _parsed(_NAME_IN_ARGS.sub(_escaped, text, count=1))):
        return Mended(whole)
    return Mended(event | {"args": members(with_name[opening.end() :])[0]}, has_lost_arguments=True)
