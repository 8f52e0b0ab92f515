"""Old symbols in C++. The table of moves has the replacement for each."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from codemods.editing.cpp import CppFile
from codemods.names.cpp import OLD_NAMESPACE, Scope, parts_of, text_of
from codemods.rules.registry import Rule, register
from opscope_compat.moves import CPP_NAMESPACE, SYMBOLS, Move

_WORDS = re.compile(rf"\b({'|'.join(SYMBOLS)})\b")
# Other libraries have these names too. They count as torch's only with a qualifier or a `using` of the name.
_COMMON_NAMES = {"Event", "RecordFunction", "ExperimentalConfig"}
_NEEDS_CONTEXT = {"getTime", *_COMMON_NAMES}
_DECLARATORS = ("function_declarator", "init_declarator")
_DECLARATIONS = ("declaration", "parameter_declaration", "field_declaration")
_DEFINITIONS = ("alias_declaration", "preproc_def", "preproc_function_def")


def _is_declared_here(name: Node) -> bool:
    parent = name.parent
    if parent is None:
        return False
    if parent.type in _DECLARATORS + _DECLARATIONS:
        return name in parent.children_by_field_name("declarator")
    is_definition = parent.type.endswith("_specifier") or parent.type in _DEFINITIONS
    return is_definition and parent.child_by_field_name("name") == name


class _Symbols:
    def __init__(self, file: CppFile) -> None:
        self._file = file
        self._mentions = [(node, scope) for node, scope in file.nodes if _WORDS.search(text_of(node))]
        self._own_names = {text_of(node) for node, _ in self._mentions if _is_declared_here(node)}

    def rewrite(self) -> None:
        for node, scope in self._mentions:
            if node.type == "preproc_arg":
                self._macro_body(node)
            elif node.type != "preproc_include":
                self._name(node, scope)

    def _macro_body(self, node: Node) -> None:
        body = re.sub(r'"(\\.|[^"\\])*"|//.*|/\*.*?\*/', "", text_of(node))
        for qualifier, name in re.findall(rf"(profiler\s*::\s*)?{_WORDS.pattern}", body):
            if qualifier or name not in _NEEDS_CONTEXT | self._own_names:
                obstacle = "The migrator does not edit macros."
                self._file.may_rewrite(node, "cpp-symbol", SYMBOLS[name], obstacle)

    def _name(self, node: Node, scope: Scope) -> None:
        parts = parts_of(node)
        position = next((position for position, part in enumerate(parts) if part in SYMBOLS), None)
        if position is None:
            return
        qualifier = parts[:position]
        name = parts[position]
        move = SYMBOLS[name]
        is_member = node.type == "field_identifier"
        if is_member or move.owners:
            may_be_torchs = name not in self._own_names and OLD_NAMESPACE[-1].encode() in self._file.data
            if is_member and move.owners and may_be_torchs:
                self._file.may_rewrite(node, "cpp-symbol", move)
            return
        has_using = not qualifier and scope.declared.get(name, False)
        has_other_meaning = name in self._own_names | _COMMON_NAMES or name in scope.declared
        if not qualifier and not has_using and has_other_meaning:
            return
        if self._file.is_included(move.header, node) and move.torch == f"{CPP_NAMESPACE}::{name}":
            return  # it only needed that header
        if has_using or scope.means_old(qualifier):
            self._rewrite(node, move, parts[position + 1 :], keeps_qualifier=has_using)
        elif (
            self._file.opened_elsewhere
            and scope.resolve(qualifier)[:1] not in (("c10",), ("torch",), ("at",), ("",))
            and (not qualifier or qualifier[-1] == "profiler")
        ):
            obstacle = "This applies only if a `using` in one of your headers makes the name refer to torch."
            self._file.may_rewrite(node, "cpp-symbol", move, obstacle)

    def _rewrite(self, node: Node, move: Move, members: Sequence[str], keeps_qualifier: bool) -> None:
        home, _, new = str(move.torch).rpartition("::")
        old = move.old.rpartition("::")[2]
        if keeps_qualifier and new == old:
            return  # the using-declaration is rewritten instead
        obstacle = (
            "The migrator cannot edit a name that contains a comment." if "/" in text_of(node) else None
        )
        if not self._file.may_rewrite(node, "cpp-symbol", move, obstacle):
            return
        if home == CPP_NAMESPACE or keeps_qualifier:
            text = re.sub(rf"\b{old}\b", new, text_of(node), count=1)
        else:
            text = "::" * text_of(node).startswith("::") + "::".join([home, new, *members])
        self._file.edits.append((node.start_byte, node.end_byte, text.encode("latin-1")))
        if move.header:
            self._file.needed.setdefault(move.header, node)


register(
    Rule(
        name="cpp-symbol",
        summary="Replaces C++ symbols that have moved, including those reached through a namespace alias or `using`.",
        language="cpp",
        triggers=("profiler", *(SYMBOLS.keys() - _COMMON_NAMES)),
        before="""\
#include <torch/torch.h>
namespace prof = torch::autograd::profiler;
auto started = prof::getTime();
""",
        after="""\
#include <c10/util/ApproximateClock.h>
#include <torch/torch.h>
namespace prof = torch::autograd::profiler;
auto started = c10::getTime();
""",
        rewrite_cpp=lambda file: _Symbols(file).rewrite(),
    )
)
