"""Finds the ways in which code depends on what only the old profiler objects do."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from codemods.analysis import old_api
from codemods.analysis.flow import Flow
from codemods.analysis.references import PROFILE
from codemods.analysis.values import (
    NONE,
    UNKNOWN,
    External,
    Partial,
    Site,
    Thing,
    Values,
    is_unknown,
    just,
    tracked,
    union,
)
from codemods.source import Source, keyword_value, last_name, string_value

_PARSING = {
    *("split", "rsplit", "splitlines", "partition", "rpartition", "find", "rfind", "index", "count"),
    *("startswith", "endswith", "replace"),
}
_PARSERS = {
    "search",
    "match",
    "fullmatch",
    "findall",
    "finditer",
    "split",
    "sub",
    "StringIO",
    "assertRegex",
    "reader",
}
_OLD_TEXT = re.compile(r"\b([KMG]?b|cuda_\w+|FunctionEvent\w*)\b")
_MOCK_ASSERTIONS = {"assert_called_with", "assert_called_once_with", "assert_any_call"}
_WHOLE_NUMBER_FORMAT = re.compile(r"[dxXob]'?$")


class Need(IntEnum):
    """What code needs of its profiler. Each includes those before it."""

    NOTHING = 0
    NOT_TORCH_PROFILER = 1
    """opscope serves it, and torch's autograd profiler, but not torch.profiler."""
    TORCH_CLASSES = 2
    """It needs real autograd profiler objects."""
    OLD_BEHAVIOUR = 3
    """Only the shim serves it."""


class Concern(NamedTuple):
    need: Need
    reason: str
    only_on_torch: bool = False


def sites_in(values: Iterable[Any]) -> set[Site]:
    found = (value if isinstance(value, Site) else getattr(value, "site", None) for value in values)
    return {site for site in found if site is not None}


def is_mock_assertion(flow: Flow, call: ast.Call) -> bool:
    function = call.func
    named = isinstance(function, ast.Attribute) and function.attr in _MOCK_ASSERTIONS
    return named and bool(tracked(flow.values.get(function.value, frozenset()), Thing.MOCK))  # type: ignore[attr-defined]


def none_test(source: Source, node: ast.AST) -> ast.Compare | None:
    """The `node is None` or `node is not None` that `node` stands in."""
    parent = source.parents[node]
    if isinstance(parent, ast.Compare) and parent.left is node and len(parent.ops) == 1:
        other = parent.comparators[0]
        if isinstance(other, ast.Constant) and other.value is None:
            return parent
    return None


class Concerns:
    def __init__(self, flow: Flow, reads_traces: bool) -> None:
        self._flow = flow
        self.of_site: dict[Site, list[Concern]] = defaultdict(list)
        self.groups: list[set[Site]] = []
        """Sites whose objects meet, and so must end up as the same class."""
        self._profiles = {site for site in flow.sites.values() if site.reference.old == PROFILE}
        self._escaped: set[Site] = set()
        self._reads_traces = reads_traces
        for escape, values in flow.escapes.items():
            self._leaves(values, escape.source, escape.node, escape.how)
        for function in flow.calls.exposed:
            name = getattr(function.node, "name", "a lambda")
            self._leaves(
                flow.peek(("returns", function.node)),
                function.source,
                function.node,
                f"is returned by {name} to callers that we cannot see",
            )
        for site in flow.sites.values():
            self._of_class(site)
        for source in flow.files:
            for node in source.nodes:
                if node in flow.values:
                    self._of_value(source, node)
                if isinstance(node, ast.Attribute):
                    self.of_member(
                        source, node, self._values(node.value), node.attr, isinstance(node.ctx, ast.Load)
                    )
                elif isinstance(node, ast.Call):
                    self._of_call(source, node)

    def _values(self, node: ast.AST) -> Values:
        return self._flow.values.get(node, frozenset())

    def _profiles_near(self, source: Source) -> set[Site]:
        """Those that code in `source` may meet: in its own source tree, or in one that it imports from."""
        project = self._flow.project
        roots = project.roots_used_by(source)
        return {
            site
            for site in self._profiles
            if not roots.isdisjoint(project.roots_used_by(site.reference.source))
        }

    def note(
        self,
        values: Iterable[Any],
        need: Need,
        source: Source,
        node: Any,
        reason: str,
        only_on_torch: bool = False,
    ) -> None:
        for site in sites_in(values):
            where = f"line {source.file.locate(node.lineno)[1]}"
            where += "" if source is site.reference.source else f" of {source.path.name}"
            self.of_site[site].append(Concern(need, f"{reason} ({where})", only_on_torch))

    def _leaves(self, values: Values, source: Source, node: ast.AST, how: str) -> None:
        inside = list(self._flow.within(values))
        inside += (
            value for one in inside[:] if isinstance(one, Partial) for value in self._flow.peek((0, one))
        )
        objects = [value for value in inside if getattr(value, "thing", None) not in old_api.DATA]
        classes = [value for value in objects if isinstance(value, Site) and value.reference.old == PROFILE]
        self._escaped |= sites_in(tracked(just(*objects)))
        self.note(classes, Need.OLD_BEHAVIOUR, source, node, f"the class {how}")
        self.note(
            tracked(just(*objects)), Need.TORCH_CLASSES, source, node, f"the profiler or its result {how}"
        )

    def _of_class(self, site: Site) -> None:
        reference = site.reference
        source, node = reference.source, reference.node
        if site.subclassed:
            self.note([site], Need.OLD_BEHAVIOUR, source, node, "a subclass may rely on the old internals")
        if reference.pinned:
            self.note([site], Need.OLD_BEHAVIOUR, source, node, "the name may also mean something else")
        if reference.is_patch and site in self._profiles:
            self.groups.append(self._profiles_near(source))
            if len(reference.expression.args) > 1 + bool(reference.name_string) or keyword_value(
                reference.expression, "new"
            ):
                self.note([site], Need.OLD_BEHAVIOUR, source, node, "a stand-in takes the class's arguments")
        made_from = self._flow.peek(("made from", site))
        if site not in self._profiles and made_from:
            parts = tracked(made_from)
            # What went out of sight, into a pickle for instance, may be what comes back here.
            self.groups.append({site, *sites_in(parts), *(self._escaped if made_from & UNKNOWN else ())})
            self.note(
                parts, Need.TORCH_CLASSES, source, node, "its events go into a list or row made by hand"
            )

    def _of_value(self, source: Source, node: ast.AST) -> None:
        values, parent = self._values(node), source.parents[node]
        if not tracked(values):
            return
        if len(profiles := sites_in(tracked(values, Thing.PROFILE))) > 1:
            self.groups.append(profiles)
        texts, events = tracked(values, Thing.TEXT), tracked(values, Thing.EVENTS)
        if isinstance(parent, ast.Subscript) or node is getattr(parent, "iter", None):
            self.note(texts, Need.OLD_BEHAVIOUR, source, node, "the table's text is parsed")
            if isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load):
                self.note(events, Need.TORCH_CLASSES, source, node, "the event list is changed")
        if isinstance(parent, ast.Compare) and _OLD_TEXT.search(string_value(parent.left) or ""):
            self.note(texts, Need.OLD_BEHAVIOUR, source, node, "the text is searched for an old spelling")
        if isinstance(parent, ast.AugAssign) and parent.target is node:
            self.note(events, Need.TORCH_CLASSES, source, node, "the event list is changed")
        if isinstance(parent, ast.FormattedValue):
            self._printed(source, node)
            if parent.format_spec and _WHOLE_NUMBER_FORMAT.search(ast.unparse(parent.format_spec)):
                self._as_integer(source, node)
        if isinstance(parent, ast.BinOp) or (
            isinstance(parent, ast.Tuple) and isinstance(source.parents[parent], ast.BinOp)
        ):
            self._printed(source, node)
        tested = node is getattr(parent, "test", None) or isinstance(parent, ast.BoolOp | ast.UnaryOp)
        if none_test(source, node):
            # Directly on the attribute it becomes `has_result`, which torch does not have.
            direct = getattr(node, "attr", "") == "function_events"
            self.note(
                events, Need.OLD_BEHAVIOUR, source, node, "the events are None until the run ends", direct
            )
        elif tested and getattr(node, "attr", "") == "function_events":
            self.note(
                events,
                Need.TORCH_CLASSES,
                source,
                node,
                "the events are tested before the run may have ended",
            )

    def _printed(self, source: Source, node: ast.AST) -> None:
        self.note(
            tracked(self._values(node), Thing.PROFILE), Need.NOT_TORCH_PROFILER, source, node, "it is printed"
        )

    def _as_integer(self, source: Source, node: ast.AST) -> None:
        self.note(
            tracked(self._values(node), Thing.TIME),
            Need.OLD_BEHAVIOUR,
            source,
            node,
            "a time is used as an integer",
        )

    def of_member(self, source: Source, node: ast.AST, owners: Values, name: str, reading: bool) -> None:
        if name in ("function_events", "kineto_results") and (not owners or any(map(is_unknown, owners))):
            self.note(
                self._profiles_near(source),
                Need.TORCH_CLASSES,
                source,
                node,
                f"`{name}` is read off an object that may be it",
            )
        for owner in tracked(owners):
            thing = owner.thing
            if name in old_api.NOT_IN_OPSCOPE.get(thing, ()):
                need = Need.OLD_BEHAVIOUR if name in old_api.NOT_IN_TORCH else Need.TORCH_CLASSES
                self.note([owner], need, source, node, f"`{name}` is not the same in opscope")
            elif not reading and thing in (Thing.PROFILE, Thing.EVENT):
                need = Need.OLD_BEHAVIOUR if name == "function_events" else Need.TORCH_CLASSES
                self.note([owner], need, source, node, f"`{name}` is assigned")
            elif thing is Thing.TEXT and name in _PARSING:
                self.note([owner], Need.OLD_BEHAVIOUR, source, node, "the table's text is parsed")
            elif thing is Thing.MOCK and name in (
                "call_args",
                "call_args_list",
                "mock_calls",
                "assert_has_calls",
            ):
                self.note([owner], Need.OLD_BEHAVIOUR, source, node, "a test reads the arguments of its mock")
            elif thing is Thing.PROFILE and name not in (
                "key_averages",
                "function_events",
                "__enter__",
                "__exit__",
            ):
                self.note(
                    [owner], Need.NOT_TORCH_PROFILER, source, node, f"torch.profiler's `{name}` differs"
                )

    def _of_call(self, source: Source, call: ast.Call) -> None:
        name, callees = last_name(call.func), self._values(call.func)
        given = union(map(self._values, call.args))
        if len(callees - NONE) > 1:
            classes = [value for value in callees if isinstance(value, Site) and value in self._profiles]
            self.groups.append(set(classes))
            if len(classes) < len(callees - NONE):
                self.note(classes, Need.OLD_BEHAVIOUR, source, call, "the call may also be of something else")
        if name in _PARSERS:
            self.note(
                tracked(given, Thing.TEXT), Need.OLD_BEHAVIOUR, source, call, "the table's text is parsed"
            )
        elif name in ("isinstance", "issubclass") and len(call.args) == 2:
            self._of_type_test(source, call)
        elif name in ("export_chrome_trace", "export_stacks") and isinstance(call.func, ast.Attribute):
            self._of_export(source, call, self._values(call.func.value))
        template = string_value(getattr(call.func, "value", None)) or ""
        for argument in call.args:
            if name == "range" or (name == "format" and re.search(r":[^{}]*d}", template)):
                self._as_integer(source, argument)
            if External(name) in callees or not callees - UNKNOWN or name in ("info", "debug", "warning"):
                self._printed(source, argument)

    def _of_type_test(self, source: Source, call: ast.Call) -> None:
        subjects, classes = self._values(call.args[0]), list(self._flow.within(self._values(call.args[1])))
        if External("int") in classes:
            self._as_integer(source, call.args[0])
        if External("list") in classes:
            self.note(
                tracked(subjects, Thing.EVENTS), Need.TORCH_CLASSES, source, call, "the events must be a list"
            )
        for cls in (value for value in classes if isinstance(value, Site)):
            if cls in self._profiles:
                self.groups.append(
                    self._profiles_near(source) if subjects & UNKNOWN else {cls, *sites_in(subjects)}
                )
                self.note([cls], Need.NOT_TORCH_PROFILER, source, call, "its class is tested")
            else:
                self.note(
                    tracked(subjects), Need.TORCH_CLASSES, source, call, "the class of its result is tested"
                )

    def _of_export(self, source: Source, call: ast.Call, owners: Values) -> None:
        path = call.args[0] if call.args else keyword_value(call, "path")
        if path is None or not tracked(owners):
            return
        is_trace = last_name(call.func) == "export_chrome_trace"
        # A list's own export, and the legacy profiler's, are the same array as ever.
        exporters = (
            [one for one in tracked(owners, Thing.PROFILE) if one.site in self._profiles]
            if is_trace
            else owners
        )
        if is_trace and ".gz" in ast.unparse(path):
            self.note(
                exporters, Need.TORCH_CLASSES, source, call, "the old export did not compress a .gz file"
            )
        words = set(_words(path))
        if (is_trace and self._reads_traces) or any(_reads(node, words, is_trace) for node in source.nodes):
            self.note(exporters, Need.OLD_BEHAVIOUR, source, call, "the exported file is read back")


def _words(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        word = last_name(part) or string_value(part)
        if word and word not in ("os", "join", "str", "self") and ast.unparse(part) != "os.path":
            yield word


def _reads(node: ast.AST, path_words: set[str], is_json: bool) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = last_name(node.func)
    if is_json and name in ("load", "loads", "read_json") and "json" in ast.unparse(node.func):
        return True
    modes = filter(None, map(string_value, [*node.args[1:2], keyword_value(node, "mode")]))
    opens = name in ("read_text", "read_bytes", "read", "readlines") or (
        name == "open" and not set("".join(modes)) & set("wax")
    )
    return opens and not path_words.isdisjoint(_words(node))
