"""Finds the ways in which code depends on what only the old profiler objects do."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from codemods.flow import old_api
from codemods.flow.engine import Flow
from codemods.flow.values import (
    NONE,
    UNKNOWN,
    External,
    Partial,
    Site,
    Thing,
    Tracked,
    Values,
    is_unknown,
    just,
    tracked,
    union,
)
from codemods.names.references import PROFILE
from codemods.source import Source, keyword_value, last_name, string_value

_PARSING = {
    *("split", "rsplit", "splitlines", "partition", "rpartition", "find", "rfind", "index", "count"),
    *("startswith", "endswith", "replace"),
}
_PARSERS = {
    *("search", "match", "fullmatch", "findall", "finditer", "split", "sub"),
    *("StringIO", "assertRegex", "reader"),
}
_SEE_ARGUMENTS = {"call_args", "call_args_list", "mock_calls", "assert_has_calls", "side_effect"}
_STAND_INS = {"new", "new_callable", "side_effect", "wraps"}
_SAME_IN_TORCH_PROFILER = {"key_averages", "function_events", "__enter__", "__exit__"}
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
        self.assertions: dict[Site, dict[ast.Call, Source]] = defaultdict(dict)
        """For each patch of an old class, the calls that say what its mock was called with."""
        self.of_site: dict[Site, list[Concern]] = defaultdict(list)
        self.groups: dict[frozenset[Site], None] = {}
        """Sites whose objects meet, and so must end up as the same class."""
        self._profiles = {site for site in flow.sites.values() if site.reference.old == PROFILE}
        self._escaped: set[Site] = set()
        self._profiles_near = cache(self._find_profiles_near)
        self._files_read_in = cache(_files_read)
        self._met_unknown: set[Source] = set()
        self._reads_traces = reads_traces
        for escape, values in flow.escapes.items():
            self._leaves(just(*values), escape.source, escape.node, escape.how)
        for function in flow.calls.exposed:
            name = getattr(function.node, "name", "a lambda")
            self._leaves(
                flow.peek(("returns", function.node)),
                function.source,
                function.node,
                f"is returned by {name} to callers that we cannot see",
            )
        for (source, statement), profiles in flow.printed.items():
            self.note(profiles, Need.NOT_TORCH_PROFILER, source, statement, "it is printed")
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

    def _find_profiles_near(self, source: Source) -> frozenset[Site]:
        """Those that code in `source` may meet: in its own source tree, or in one that it imports from."""
        project = self._flow.project
        roots = project.roots_used_by(source)
        return frozenset(
            site
            for site in self._profiles
            if not roots.isdisjoint(project.roots_used_by(site.reference.source))
        )

    def _group(self, sites: Iterable[Site]) -> None:
        self.groups[frozenset(sites)] = None

    def _changes_class(self, source: Source, node: ast.AST, values: Iterable[Any], reason: str) -> None:
        """What is done to the class through one name must reach the objects made through the others."""
        classes = [value for value in values if isinstance(value, Site) and value in self._profiles]
        if classes:
            self._group(self._profiles_near(source))
            self.note(classes, Need.OLD_BEHAVIOUR, source, node, reason)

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
        inside = list(self._flow.ours_within(values))
        inside += (
            value for one in inside[:] if isinstance(one, Partial) for value in self._flow.peek((0, one))
        )
        objects = [value for value in inside if getattr(value, "thing", None) not in old_api.DATA]
        classes = [value for value in objects if isinstance(value, Site) and value.reference.old == PROFILE]
        self._escaped |= sites_in(tracked(just(*objects))) | set(classes)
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
            self._group(self._profiles_near(source))
            call = reference.expression
            is_replaced = len(call.args) > 1 + bool(reference.name_string)
            if is_replaced or any(keyword.arg in _STAND_INS for keyword in call.keywords):
                self.note([site], Need.OLD_BEHAVIOUR, source, node, "a stand-in takes the class's arguments")
        if reference.is_assigned:
            self._changes_class(source, node, [site], "the class is replaced")
        if Tracked(Thing.PROFILE, site) in self._flow.believed:  # it may be one that went out of sight
            self._group({site, *(self._escaped & self._profiles_near(source))})
        made_from = self._flow.peek(("made from", site))
        if site not in self._profiles and made_from:
            parts = tracked(made_from)
            # What went out of sight, into a pickle for instance, may be what comes back here.
            self._group({site, *sites_in(parts), *(self._escaped if made_from & UNKNOWN else ())})
            self.note(
                parts, Need.TORCH_CLASSES, source, node, "its events go into a list or row made by hand"
            )

    def _of_value(self, source: Source, node: ast.AST) -> None:
        values, parent = self._values(node), source.parents[node]
        if not tracked(values):
            return
        if len(profiles := sites_in(tracked(values, Thing.PROFILE))) > 1:
            self._group(profiles)
        texts, events = tracked(values, Thing.TEXT), tracked(values, Thing.EVENTS)
        if isinstance(parent, ast.Subscript) or node is getattr(parent, "iter", None):
            self.note(texts, Need.OLD_BEHAVIOUR, source, node, "the table's text is parsed")
            if isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load):
                self.note(events, Need.TORCH_CLASSES, source, node, "the event list is changed")
        if isinstance(parent, ast.Compare) and _OLD_TEXT.search(string_value(parent.left) or ""):
            self.note(texts, Need.OLD_BEHAVIOUR, source, node, "the text is searched for an old spelling")
        if isinstance(parent, ast.AugAssign) and parent.target is node:
            self.note(events, Need.TORCH_CLASSES, source, node, "the event list is changed")
        if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mult):
            self.note(events, Need.TORCH_CLASSES, source, node, "the events must be a list")
            if any(string_value(side) or isinstance(side, ast.List) for side in (parent.left, parent.right)):
                self._as_integer(source, node)
        spec = parent.format_spec if isinstance(parent, ast.FormattedValue) else None
        if spec and _WHOLE_NUMBER_FORMAT.search(ast.unparse(spec)):
            self._as_integer(source, node)
        is_entered = (
            isinstance(parent, ast.withitem)
            and parent.context_expr is node
            and not isinstance(node, ast.Call)
        )
        is_read = isinstance(parent, ast.Attribute) and parent.attr in (
            "key_averages",
            "table",
            "total_average",
        )
        if profiles and (is_entered or is_read) and _expects_refusal(source, node):
            reason = "a RuntimeError is expected, for a second run or an early result"
            self.note(profiles, Need.OLD_BEHAVIOUR, source, node, reason, only_on_torch=is_read)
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
        self._changes_class(source, node, owners, f"the class's `{name}` is used")
        is_unproven = not owners or any(map(is_unknown, owners))
        if name in ("function_events", "kineto_results") and is_unproven and source not in self._met_unknown:
            self._met_unknown.add(source)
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
            elif thing is Thing.MOCK and name in _SEE_ARGUMENTS:
                self.note([owner], Need.OLD_BEHAVIOUR, source, node, "a test reads the arguments of its mock")
            elif thing is Thing.PROFILE and name not in _SAME_IN_TORCH_PROFILER:
                self.note(
                    [owner], Need.NOT_TORCH_PROFILER, source, node, f"torch.profiler's `{name}` differs"
                )

    def _of_call(self, source: Source, call: ast.Call) -> None:
        name, callees = last_name(call.func), self._values(call.func)
        given = union(map(self._values, call.args))
        if isinstance(call.func, ast.Attribute) and name in _MOCK_ASSERTIONS:
            for site in sites_in(tracked(self._values(call.func.value), Thing.MOCK)):
                self.assertions[site][call] = source
        if len(callees - NONE) > 1:
            classes = [value for value in callees if isinstance(value, Site) and value in self._profiles]
            self._group(classes)
            if len(classes) < len(callees - NONE):
                self.note(classes, Need.OLD_BEHAVIOUR, source, call, "the call may also be of something else")
        if name in _PARSERS:
            self.note(
                tracked(given, Thing.TEXT), Need.OLD_BEHAVIOUR, source, call, "the table's text is parsed"
            )
        elif name in ("object", "setattr", "multiple") and call.args:
            self._changes_class(source, call, self._values(call.args[0]), "the class is patched")
        elif name in ("isinstance", "issubclass") and len(call.args) == 2:
            self._of_type_test(source, call)
        elif name in ("export_chrome_trace", "export_stacks") and isinstance(call.func, ast.Attribute):
            self._of_export(source, call, self._values(call.func.value))
        template = string_value(getattr(call.func, "value", None)) or ""
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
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
                self._group(self._profiles_near(source) if subjects & UNKNOWN else {cls, *sites_in(subjects)})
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
        if isinstance(getattr(path, "op", None), ast.Div) or last_name(getattr(path, "func", path)) == "Path":
            self.note(
                exporters, Need.OLD_BEHAVIOUR, source, call, "torch exports only to a str", only_on_torch=True
            )
        reads_json, words = self._files_read_in(source)
        if (is_trace and (self._reads_traces or reads_json)) or not words.isdisjoint(_words(path)):
            self.note(exporters, Need.OLD_BEHAVIOUR, source, call, "the exported file is read back")


def _expects_refusal(source: Source, node: ast.AST) -> bool:
    """Whether `node`'s statement stands alone under `except RuntimeError` or `raises(RuntimeError)`."""
    statement, guard = next(step for step in source.ancestry(node) if isinstance(step[0], ast.stmt))
    if getattr(guard, "body", None) != [statement]:
        return False
    expected = [handler.type for handler in getattr(guard, "handlers", ()) if handler.type]
    expected += [item.context_expr for item in getattr(guard, "items", ())]
    return any(last_name(part) == "RuntimeError" for one in expected for part in ast.walk(one))


def _words(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        word = last_name(part) or string_value(part)
        if word and word not in ("os", "join", "str", "self") and ast.unparse(part) != "os.path":
            yield word


def _files_read(source: Source) -> tuple[bool, set[str]]:
    """Whether `source` loads JSON, and the words in its calls that read files."""
    reads_json, words = False, set[str]()
    for call in (node for node in source.nodes if isinstance(node, ast.Call)):
        name = last_name(call.func)
        reads_json |= name in ("load", "loads", "read_json") and "json" in ast.unparse(call.func)
        mode = "".join(filter(None, map(string_value, [*call.args[1:2], keyword_value(call, "mode")])))
        opens_to_read = name == "open" and not set(mode) & set("wax")
        if opens_to_read or name in ("read_text", "read_bytes", "read", "readlines"):
            words.update(_words(call))
    return reads_json, words
