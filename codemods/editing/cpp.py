"""Old includes and symbols in C++. The table says where each went."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from codemods.findings import Finding, Options, SourceError, Status
from codemods.migration import Migration
from codemods.names.cpp import OLD_NAMESPACE, Scope, ancestors, parts_of, text_of, walk
from codemods.source import check_size, is_suppressed
from opscope_compat.moves import CPP_NAMESPACE, HEADERS, SUPPORTED_HEADER, SYMBOLS, Move

_WORDS = re.compile(rf"\b({'|'.join(SYMBOLS)})\b")
# Names that other libraries have too, so that only a qualifier or a `using` of the name makes them torch's.
_COMMON_NAMES = {"Event", "RecordFunction", "ExperimentalConfig"}
_NEEDS_CONTEXT = {"getTime", *_COMMON_NAMES}
_BRING_ATEN = re.compile(rb"ATen/ATen\.h|torch/(torch|extension|script|all|types)\.h")
_VERSION_CHECK = re.compile(r"TORCH_\w*VERSION|__has_include")
_OPENS_OLD_NAMESPACE = re.compile(rb"(using\s+namespace|namespace\s+\w+\s*=)[\s:]*torch::autograd\b")
_DECLARING = (
    "function_declarator",
    "init_declarator",
    "declaration",
    "parameter_declaration",
    "field_declaration",
)


def mentions_cpp_profiler(data: bytes) -> bool:
    data = data.replace(b"\0", b"") if b"\0" in data[:4] else data
    return b"profiler" in data or any(name.encode() in data for name in SYMBOLS.keys() - _COMMON_NAMES)


def _parse(data: bytes) -> Node:
    return Parser(Language(tree_sitter_cpp.language())).parse(data).root_node


def _is_declared_here(name: Node) -> bool:
    parent = name.parent
    if parent is None or parent.type in _DECLARING:
        return parent is not None and name in parent.children_by_field_name("declarator")
    is_definition = parent.type.endswith("_specifier") or parent.type in (
        "alias_declaration",
        "preproc_def",
        "preproc_function_def",
    )
    return is_definition and parent.child_by_field_name("name") == name


class _File:
    def __init__(self, path: PurePath, data: bytes, options: Options, opened_elsewhere: bool) -> None:
        check_size(len(data))
        if b"\0" in data:
            raise SourceError("cannot decode it: it has NUL bytes, as UTF-16 does")
        if b"\r" in data and b"\n" not in data:
            raise SourceError("its lines end in a bare CR: convert them to LF or CRLF")
        self._path, self._data, self._options = path, data, options
        self._opened_elsewhere = opened_elsewhere
        self._lines = data.split(b"\n")
        self._root = _parse(data)
        self._edits: list[tuple[int, int, bytes]] = []
        self._needed: dict[str, Node] = {}
        self._includes: dict[str, list[Node]] = {}
        self._replaced: list[Node] = []
        self.findings: list[Finding] = []
        names = [(node, scope) for node, scope in walk(self._root) if self._is_of_interest(node)]
        self._own_names = {text_of(node) for node, _ in names if _is_declared_here(node)}
        for node, scope in walk(self._root):
            if node.type == "preproc_include":
                self._include(node)
            elif node.type == "preproc_arg":
                self._macro_body(node)
            elif self._is_of_interest(node):
                self._name(node, scope)
        self._edit_includes()

    @staticmethod
    def _is_of_interest(node: Node) -> bool:
        return _WORDS.search(text_of(node)) is not None

    def _report(self, node: Node, rule: str, status: Status, message: str) -> None:
        if rule not in self._options.skipped_rules:
            row, column = node.start_point
            self.findings.append(Finding(self._path, 0, row + 1, column + 1, rule, status, message))

    def _may_rewrite(self, node: Node, rule: str, move: Move, obstacle: str | None = None) -> bool:
        """Reports the use, whatever the answer."""
        conditions = (
            outer.child_by_field_name("condition") or outer.child_by_field_name("name")
            for outer in ancestors(node)
            if outer.type.startswith("preproc_")
        )
        if any(condition and _VERSION_CHECK.search(text_of(condition)) for condition in conditions):
            status, message = Status.KEPT, f"{move.old} is left, as it is under a version check"
        elif is_suppressed(self._lines[node.start_point[0]].decode("latin-1"), rule):
            status, message = Status.KEPT, f"{move.old} is left, as it has a suppression comment"
        elif obstacle or not move.same_behaviour:
            status, message = Status.MANUAL, f"{move.old}: use {move.torch}. {obstacle or move.advice}"
        elif not self._options.allows(move.since):
            status = Status.MANUAL if move.broken_in else Status.KEPT
            message = self._options.too_new(str(move.torch), move.since)
        else:
            status, message = Status.REWRITTEN, f"{move.old} is now {move.torch}"
        self._report(node, rule, status, message)
        return status is Status.REWRITTEN and rule not in self._options.skipped_rules

    def _include(self, node: Node) -> None:
        path = node.child_by_field_name("path")
        header = text_of(path)[1:-1] if path else ""
        self._includes.setdefault(header, []).append(node)
        if path and header in HEADERS and self._may_rewrite(path, "cpp-include", HEADERS[header]):
            self._replaced.append(node)

    def _macro_body(self, node: Node) -> None:
        body = re.sub(r'"(\\.|[^"\\])*"|//.*|/\*.*?\*/', "", text_of(node))
        for qualifier, name in re.findall(rf"(profiler\s*::\s*)?{_WORDS.pattern}", body):
            if qualifier or name not in _NEEDS_CONTEXT | self._own_names:
                self._may_rewrite(node, "cpp-symbol", SYMBOLS[name], "Macros are not rewritten.")

    def _name(self, node: Node, scope: Scope) -> None:
        parts = parts_of(node)
        at = next((at for at, part in enumerate(parts) if part in SYMBOLS), None)
        if at is None:
            return
        qualifier, name, move = parts[:at], parts[at], SYMBOLS[parts[at]]
        if node.type == "field_identifier" or move.owners:
            if (
                node.type == "field_identifier"
                and move.owners
                and name not in self._own_names
                and OLD_NAMESPACE[-1].encode() in self._data
            ):
                self._may_rewrite(node, "cpp-symbol", move)
            return
        is_named = not qualifier and scope.declared.get(name)
        if (
            not qualifier
            and not is_named
            and (name in self._own_names | _COMMON_NAMES or name in scope.declared)
        ):
            return
        if move.header in self._includes and move.torch == f"{CPP_NAMESPACE}::{name}":
            return  # it only needed that header
        if is_named or scope.means_old(qualifier):
            self._rewrite(node, move, parts[at + 1 :], keeps_qualifier=bool(is_named))
        elif (
            self._opened_elsewhere
            and scope.resolve(qualifier)[:1] not in (("c10",), ("torch",), ("at",), ("",))
            and (not qualifier or qualifier[-1] == "profiler")
        ):
            self._may_rewrite(
                node, "cpp-symbol", move, "That is, if a `using` in a header makes this torch's."
            )

    def _rewrite(self, node: Node, move: Move, members: Sequence[str], keeps_qualifier: bool) -> None:
        home, _, new = str(move.torch).rpartition("::")
        old = move.old.rpartition("::")[2]
        if keeps_qualifier and new == old:
            return  # the using-declaration is rewritten instead
        obstacle = "There is a comment inside the name." if "/" in text_of(node) else None
        if not self._may_rewrite(node, "cpp-symbol", move, obstacle):
            return
        if home == CPP_NAMESPACE or keeps_qualifier:
            text = re.sub(rf"\b{old}\b", new, text_of(node), count=1)
        else:
            text = "::" * text_of(node).startswith("::") + "::".join([home, new, *members])
        self._edits.append((node.start_byte, node.end_byte, text.encode("latin-1")))
        if move.header:
            self._needed.setdefault(move.header, node)

    def _is_included(self, header: str, before: Node) -> bool:
        """Whether `header` is included on every path to `before`."""
        around = set(ancestors(before))
        return any(
            one.parent in around and one.start_byte < before.start_byte
            for one in self._includes.get(header, ())
        )

    def _edit_includes(self) -> None:
        newline = b"\r\n" if self._lines[0].endswith(b"\r") else b"\n"
        for node in self._replaced:
            path = node.child_by_field_name("path")
            assert path is not None
            row = node.start_point[0]
            in_a_row = [
                one
                for one in self._includes.get(SUPPORTED_HEADER, ())
                if one.parent == node.parent and self._only_includes_between(node, one)
            ]
            if not (in_a_row or self._is_included(SUPPORTED_HEADER, node)):
                self._edits.append((path.start_byte + 1, path.end_byte - 1, SUPPORTED_HEADER.encode()))
                self._includes.setdefault(SUPPORTED_HEADER, []).append(node)
                continue
            rest = self._lines[row][path.end_point[1] :]
            end = path.end_byte + (len(rest) - len(rest.lstrip()) if rest.strip() else len(rest) + 1)
            self._edits.append((node.start_byte, end, b""))
        uses_aten = re.search(rb"\bat::[a-z]", self._data) and not _BRING_ATEN.search(self._data)
        if self._replaced and uses_aten:  # the old headers brought it in
            self._needed["ATen/ATen.h"] = self._replaced[0]
        for header, user in sorted(self._needed.items()):
            if not self._is_included(header, user):
                around = set(ancestors(user))
                torchs = (
                    one
                    for name, nodes in self._includes.items()
                    if name.startswith(("torch/", "ATen/", "c10/"))
                    for one in nodes
                )
                earlier = [
                    one for one in torchs if one.parent in around and one.start_byte <= user.start_byte
                ]
                anchor = min(earlier, key=lambda one: one.start_byte, default=None) or self._outermost_around(
                    user
                )
                self._edits.append(
                    (anchor.start_byte, anchor.start_byte, f"#include <{header}>".encode() + newline)
                )

    def _only_includes_between(self, first: Node, second: Node) -> bool:
        lines = self._lines[first.start_point[0] : second.start_point[0]]
        return all(not line.strip() or line.lstrip().startswith((b"#include", b"//")) for line in lines)

    @staticmethod
    def _outermost_around(node: Node) -> Node:
        code = [one for one in (node, *ancestors(node)) if one.parent and not one.type.startswith("preproc_")]
        return code[-1]

    def rewritten(self) -> bytes:
        pieces, done = [], 0
        for start, end, text in sorted(self._edits):
            pieces += [self._data[done:start], text]
            done = end
        new = b"".join([*pieces, self._data[done:]])
        if self._edits and _parse(new).has_error and not self._root.has_error:
            raise SourceError("left as it is, since the rewrite would not parse; please report this")
        return new


def migrate_cpp(paths: Sequence[PurePath], read: Callable[[PurePath], bytes], options: Options) -> Migration:
    """`paths` are those that passed `mentions_cpp_profiler`."""
    result = Migration()
    opening: list[bytes] = []
    for path in sorted(paths, key=lambda path: not path.suffix.lower().endswith(("h", "hpp", "hxx"))):
        try:
            data = read(path)
            file = _File(path, data, options, opened_elsewhere=any(name in data for name in opening))
            if _OPENS_OLD_NAMESPACE.search(data):
                opening.append(path.name.encode())
            if (new := file.rewritten()) != data:
                result.changed[path] = data, new
            result.findings += file.findings
        except SourceError as error:
            result.errors[path] = str(error)
    return result
