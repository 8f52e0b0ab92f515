"""Repairs Kineto's broken JSON. Kineto writes names and values without escaping them."""

import json
import re
from typing import Any

LENIENT = json.JSONDecoder(strict=False, parse_constant=str)
"""Accepts control characters in strings. Reads NaN and Infinity as strings, which every viewer accepts."""
UNREADABLE = (ValueError, RecursionError)
"""The errors that the json module raises for bad text."""

_NAME = re.compile(r'("name":\s*)"(.*?)"(?=,\s*"(?:pid|tid|ts|ph|cat)":)', re.DOTALL)
_KINETOS_NAME = re.compile(r'("name":\s*)"(.*?)"(?=,\s*"pid":[^,]{1,40},\s*"tid":)', re.DOTALL)
_NAME_IN_ARGS = re.compile(r'("args":\s*\{\s*"\w+":\s*)"(.*)"(?=\s*\}\s*\}\Z)', re.DOTALL)
_BLANK_VALUE = re.compile(r'(?<=":)(?=\s*[,}])')
_START_OF_ARGS = re.compile(r',\s*"args":\s*\{')
_KEY = re.compile(r'"([^"\\\n]{1,200})"\s*:\s*')
_END_OF_VALUE = re.compile(r"\s*(?:[,}]|\Z)")
_NEXT_MEMBER = re.compile(r',\s*(?="[^"\\\n]{1,200}"\s*:)')
_MAX_LOST_MEMBERS = 100
_MAX_NAMES = 10
"""Text with more names than this is not an event of Kineto's, and the patterns would be slow on it."""


def parse(text: str) -> Any:
    """Return the value of a JSON text, or None if it cannot be read."""
    try:
        return LENIENT.decode(text)
    except UNREADABLE:
        return None


def _escaped(member: re.Match[str]) -> str:
    return member[1] + json.dumps(member[2])


def readable_members(text: str) -> tuple[dict[str, Any], int]:
    """Return the members of a damaged JSON object that can be read, and the number that cannot."""
    members: dict[str, Any] = {}
    position = lost = 0
    while lost < _MAX_LOST_MEMBERS and (key := _KEY.search(text, position)):
        try:
            value, position = LENIENT.raw_decode(text, key.end())
            is_whole = bool(_END_OF_VALUE.match(text, position))
        except UNREADABLE:
            is_whole = False
        if is_whole:
            members.setdefault(key[1], value)
        else:
            lost += 1
            following = _NEXT_MEMBER.search(text, key.end())
            position = following.end() if following else len(text)
    return members, lost


def repair_event(text: str) -> tuple[Any, bool]:
    """Return the event in a damaged text, or None, and whether some of its arguments are lost."""
    if text.count('"name":') > _MAX_NAMES:
        return None, False
    name_pattern = _KINETOS_NAME if _KINETOS_NAME.search(text) else _NAME
    escaped = name_pattern.sub(_escaped, text, count=1)
    if event := parse(escaped) or parse(_BLANK_VALUE.sub("null", escaped)):
        return event, False
    args = _START_OF_ARGS.search(escaped)
    if args is None or not isinstance(event := parse(escaped[: args.start()] + "}"), dict):
        return None, False
    if event.get("ph") == "M" and (whole := parse(_NAME_IN_ARGS.sub(_escaped, text, count=1))):
        return whole, False
    event["args"], _ = readable_members(escaped[args.end() :])
    return event, True
