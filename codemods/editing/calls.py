"""Changes to a call's arguments, made with libcst so that comments and layout survive."""

import ast
from collections.abc import Callable

import libcst as cst

from codemods.editing.plan import Plan
from codemods.source import LINE_END, Source

_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_BIND_LOOSELY = (cst.IfExp, cst.Lambda, cst.NamedExpr, cst.Yield, cst.GeneratorExp)


def code_like(text: str, node: cst.CSTNode) -> str:
    """The code of a node that was parsed from `text`, with that text's line ends."""
    newline = found[0] if (found := LINE_END.search(text)) else "\n"
    return cst.Module([], default_newline=newline).code_for_node(node)


class Arguments:
    def __init__(self, call: cst.Call, quote: str) -> None:
        self.call = call
        self.items = list(call.args)
        self._quote = quote

    def _parse(self, code: str) -> cst.BaseExpression:
        return cst.parse_expression(code.replace('"', self._quote))

    def position(self, keyword: str) -> int | None:
        return next(
            (at for at, item in enumerate(self.items) if item.keyword and item.keyword.value == keyword), None
        )

    def at(self, keyword: str) -> int:
        """The position of a keyword that is there."""
        return [item.keyword and item.keyword.value for item in self.items].index(keyword)

    def name(self, at: int, keyword: str) -> None:
        item = self.items[at]
        value = self._parenthesized(item.value, (cst.NamedExpr, cst.GeneratorExp))
        self.items[at] = item.with_changes(
            keyword=cst.Name(keyword), equal=item.equal if item.keyword else _TIGHT_EQUAL, value=value
        )

    def set(self, at: int, keyword: str, code: str) -> None:
        self.name(at, keyword)
        self.items[at] = self.items[at].with_changes(value=self._parse(code))

    def choose(self, at: int, keyword: str, if_true: str, if_false: str) -> None:
        """Turn a flag into one of two values. The flag is still evaluated once, and in its place."""
        flag = self.items[at].value
        self.name(at, keyword)
        if isinstance(flag, cst.Name) and flag.value in ("True", "False", "None"):
            value = self._parse(if_true if flag.value == "True" else if_false)
        else:
            value = cst.IfExp(
                self._parenthesized(flag, _BIND_LOOSELY), self._parse(if_true), self._parse(if_false)
            )
        self.items[at] = self.items[at].with_changes(value=value)

    def choose_keyword(self, at: int, test: str, edit: Callable[["Arguments"], None]) -> None:
        """Pass the argument as `edit` leaves it if `test` holds at run time, and else as it is."""
        old, count = self.items[at], len(self.items)
        edit(edited := Arguments(self.call.with_changes(args=self.items), self._quote))
        new = self._as_dict(edited.items[at]) if len(edited.items) == count else cst.Dict([])
        choice = cst.IfExp(self._parse(test), new, self._as_dict(old))
        value = self._parenthesized(choice, _BIND_LOOSELY)
        self.items[at] = old.with_changes(
            keyword=None, equal=cst.MaybeSentinel.DEFAULT, star="**", value=value
        )

    def _as_dict(self, argument: cst.Arg) -> cst.Dict:
        assert argument.keyword is not None
        return cst.Dict([cst.DictElement(self._parse(f'"{argument.keyword.value}"'), argument.value)])

    def give_defaults(self, items: str) -> None:
        """Put dict items before those of the call's `**`, which win over them."""
        at = next(at for at, item in enumerate(self.items) if item.star == "**")
        defaults = cst.ensure_type(self._parse(f"{{{items}}}"), cst.Dict)
        given = self._parenthesized(self.items[at].value, (*_BIND_LOOSELY, cst.BooleanOperation))
        merged = defaults.with_changes(elements=[*defaults.elements, cst.StarredDictElement(given)])
        self.items[at] = self.items[at].with_changes(value=merged)

    @staticmethod
    def _parenthesized(value: cst.BaseExpression, kinds: tuple[type, ...]) -> cst.BaseExpression:
        needed = isinstance(value, kinds) and not value.lpar
        return value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]) if needed else value

    def _separator(self) -> cst.Comma:
        """A comma that leads on to the next argument as the call's own do, without their comments."""
        gaps = [item.comma.whitespace_after for item in self.items[:-1] if isinstance(item.comma, cst.Comma)]
        gap = gaps[-1] if gaps else self.call.whitespace_before_args
        if isinstance(gap, cst.ParenthesizedWhitespace):
            return cst.Comma(
                whitespace_after=gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
            )
        return cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))

    def insert(self, at: int, keyword: str | None, code: str) -> None:
        """`code` may begin with `**`."""
        new = cst.Arg(self._parse(code.removeprefix("**")), star="**" if code.startswith("**") else "")
        if keyword:
            new = new.with_changes(keyword=cst.Name(keyword), equal=_TIGHT_EQUAL)
        separator = self._separator()
        if at < len(self.items):
            new = new.with_changes(comma=separator)
        elif self.items:
            last = self.items[-1]
            has_comma = isinstance(last.comma, cst.Comma)
            closing = (
                last.comma.whitespace_after
                if isinstance(last.comma, cst.Comma)
                else last.whitespace_after_arg
            )
            if _has_comment(closing) and isinstance(
                gap := separator.whitespace_after, cst.ParenthesizedWhitespace
            ):
                separator = cst.Comma(
                    whitespace_after=closing.with_changes(last_line=gap.last_line)
                )  # it stays on its line
                closing = closing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
            new = (
                new.with_changes(comma=cst.Comma(whitespace_after=closing))
                if has_comma
                else new.with_changes(whitespace_after_arg=closing)
            )
            self.items[-1] = last.with_changes(comma=separator, whitespace_after_arg=cst.SimpleWhitespace(""))
        self.items.insert(at, new)

    def remove(self, at: int | None) -> None:
        """Comments beside the argument stay in the call."""
        if at is None:
            return
        gone = self.items.pop(at)
        after = (
            gone.comma.whitespace_after if isinstance(gone.comma, cst.Comma) else gone.whitespace_after_arg
        )
        was_last = at == len(self.items)
        if not was_last and not _has_comment(after):
            return
        earlier = self.items[at - 1] if at else None
        before = self.call.whitespace_before_args if earlier is None else earlier.comma.whitespace_after  # type: ignore[union-attr]
        gap = _joined(before, after)
        if earlier is None:
            self.call = self.call.with_changes(
                whitespace_before_args=gap if self.items or _has_comment(gap) else cst.SimpleWhitespace("")
            )
        elif isinstance(gone.comma, cst.Comma) or _has_comment(gap):
            self.items[at - 1] = earlier.with_changes(comma=cst.Comma(whitespace_after=gap))
        else:
            self.items[at - 1] = earlier.with_changes(
                comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap
            )


def _comments(gap: cst.BaseParenthesizableWhitespace) -> list[cst.Comment]:
    lines: list[cst.TrailingWhitespace | cst.EmptyLine] = []
    if isinstance(gap, cst.ParenthesizedWhitespace):
        lines = [gap.first_line, *gap.empty_lines]
    return [line.comment for line in lines if line.comment]


def _has_comment(gap: cst.BaseParenthesizableWhitespace) -> bool:
    return bool(_comments(gap))


def _joined(
    before: cst.BaseParenthesizableWhitespace, after: cst.BaseParenthesizableWhitespace
) -> cst.BaseParenthesizableWhitespace:
    """The white space where an argument was: both sides' comments, and the indent of what follows."""
    if not isinstance(before, cst.ParenthesizedWhitespace) or not (
        _has_comment(before) or _has_comment(after)
    ):
        return after
    moved = [cst.EmptyLine(whitespace=before.last_line, comment=comment) for comment in _comments(after)]
    indent = after.last_line if isinstance(after, cst.ParenthesizedWhitespace) else before.last_line
    return before.with_changes(empty_lines=[*before.empty_lines, *moved], last_line=indent)


def edit_call(plan: Plan, source: Source, node: ast.Call, edit: Callable[[Arguments], None]) -> None:
    quote = source.quote_at(node)

    def change(text: str) -> str:
        # In parentheses, since a call may be broken over lines by ones that lie outside it.
        call = cst.ensure_type(cst.parse_expression(f"({text})"), cst.Call)
        edit(arguments := Arguments(call, quote))
        changed = arguments.call.with_changes(args=arguments.items)
        return code_like(text, changed)[1:-1]

    plan.change(source, node, change)
