"""Why a `torch.profiler.profile` cannot provably be replaced by `opscope.profile`."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from codemods import known
from codemods.decisions.stack_option import Asked, StackOption
from codemods.decisions.survey import Need, Survey
from codemods.flow import old_api
from codemods.flow.lookups import Access, Form
from codemods.flow.values import (
    NONE,
    Function,
    Kind,
    Option,
    Partial,
    Place,
    Site,
    is_unproven,
    of_type,
    sites_in,
    tracked,
)
from codemods.names.project import module_of
from codemods.source import Source, last_name
from codemods.source.syntax import StringField, truth_of

_KEYWORDS = known.KEYWORDS[known.TORCH_PROFILE]
_READING = ("events", "key_averages", "export_chrome_trace", "export_stacks")
_SHOWING = ("print", "str", "repr", "format", "debug", "info", "warning")
_TORCHS_ERRORS = ("AssertionError", "AttributeError")
_PATCH = rb"(?:patch|patch\.object|patch\.multiple|setattr)\(\s*"
_REPLACES_THE_CLASS = re.compile(
    rb"|".join(
        [
            _PATCH + rb"""f?["'][\w.{}]*torch\.profiler(\.profiler)?(\.profile(\.\w+)?)?["']""",
            _PATCH + rb"""[\w.]*profiler,\s*["']?profile\b""",
            _PATCH + rb"""[\w.]*torch,\s*["']profiler["']""",
            rb"(?m:^[ \t]*torch\.profiler(\.profile)?[ \t]*=[^=])",
            rb"import[ \t]+transfer_to_npu",  # which puts Ascend's profiler in its place
        ]
    )
)
_ONLY_FOR_TORCHS = re.compile(rb"\b_add_metadata_json\b|ProfilerActivity\.(HPU|MTIA|PrivateUse1)")


class Obstacles:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._flow = survey, survey.flow
        self._stacks = StackOption(survey)
        self._found: dict[Site, list[str]] = defaultdict(list)
        for source in self._flow.files:
            for access in self._flow.accesses[source]:
                self._of_access(access)
            for node in self._flow.holding_tracked[source]:
                self._of_object(Place(source, node))
        for site in survey.torch_profiles:
            self._of_class(site)

    def first(self, site: Site) -> str | None:
        needs = (one for one in self._survey.dependences[site] if one.need >= Need.TORCH_CLASSES)
        reasons = [*self._found[site], *(one.reason for one in needs if not one.only_on_torch)]
        return next(self._of_site(site), None) or min(reasons, default=None)

    def _note(self, sites: set[Site], place: Place, reason: str) -> None:
        for site in sites:
            self._found[site].append(f"{reason} ({self._survey.where(*place)})")

    def _of_site(self, site: Site) -> Iterator[str]:
        survey, source = self._survey, site.source
        if not survey.options_at(source).may_use_opscope:
            yield str(survey.options_at(source).why_not_opscope)
        if site.subclassed or not site.name.endswith(".profile"):
            yield "a subclass may rely on torch's internals"
        if not self._is_named_in_its_calls(site):
            yield "the class is passed on, or its name may also mean something else"
        if not source.is_editable(site.node):
            yield "it is in an f-string that cannot be edited"
        for call, caller in (site.calls | site.partials).items():
            yield from self._of_arguments(caller, call)
        if name := survey.cut_off.get(source.path):
            yield f"`{name}` takes it to more code than can be followed"
        if found := _ONLY_FOR_TORCHS.search(source.file.data):
            yield f"this file uses {found[0].decode()}, which needs torch's collector"
        if file := self._replaced_in or self._import_patched_in(source):
            yield f"torch's class is replaced in {file}"

    def _is_named_in_its_calls(self, site: Site) -> bool:
        user = site.source.parents[site.node]
        is_direct = user in site.partials or (user in site.calls and getattr(user, "func", None) is site.node)
        return is_direct and self._flow.of(site.node) - NONE == {site}

    def _of_arguments(self, source: Source, call: ast.Call) -> Iterator[str]:
        spread = self._flow.options_in(call)
        if is_unproven(spread | NONE):
            yield "its options are put together at run time"
        if any(one.arg is None and isinstance(one.value, ast.Attribute) for one in call.keywords):
            yield "its options are in a field that other code may set"
        written = [Option(one.arg, source, one, one.value) for one in call.keywords if one.arg]
        for option in (*written, *sorted(of_type(Option, spread), key=lambda one: one.name)):
            values = self._flow.of(option.value) - NONE - old_api.TRACE_HANDLER
            if option.name not in _KEYWORDS:
                yield f"it passes `{option.name}`, which today's torch does not take"
            elif option.name == "experimental_config" and truth_of(option.value) is not False:
                yield "it sets options of torch's own collector"
            elif (
                option.name == "with_modules"
                and b"jit" in source.file.data
                and truth_of(option.value) is not False
            ):
                yield "`with_modules` may be meant for TorchScript, whose modules opscope does not name"
            elif option.name == "on_trace_ready" and (option.value is None or _may_be_unseen(values)):
                yield "its `on_trace_ready` is code that we cannot follow"

    def _of_class(self, site: Site) -> None:
        """A test for the class, or a change to it, may be meant for any profiler nearby."""
        source, place = site.source, Place(site.source, site.node)
        is_harmless = site.calls or site.partials or site.subclassed or source.in_annotation(site.node)
        if not is_harmless:
            near = self._survey.near(source, self._survey.torch_profiles)
            self._note(near, place, "torch's class is tested for, changed or passed on")

    def _of_access(self, access: Access) -> None:
        name, place = access.name, Place(access.source, access.node)
        sites = sites_in(tracked(access.owners, Kind.TORCH_PROFILE))
        is_others = name not in known.MEMBERS[old_api.OWNERS[Kind.TORCH_PROFILE]] and not access.is_soft
        if name is None or (name.startswith("__") and name not in known.SAME_AS_TORCH_PROFILER):
            self._note(sites, place, "its class or its fields are inspected")
        elif is_others and len(sites) < len(access.owners - NONE):
            pass  # it is meant for another object that reaches this place
        elif name not in known.SAME_AS_TORCH_PROFILER:
            self._note(sites, place, f"`{name}` is not the same in opscope")
        elif not access.is_reading and name != "step_num":
            self._note(sites, place, f"`{name}` is assigned")
        elif name == "start" and self._may_be_repeated(access):
            self._note(sites, place, "code elsewhere may start it twice, which only torch allows")
        elif name in _READING and _expects_torchs_error(place):
            self._note(sites, place, "torch's error for a missing result is expected")
        elif name in ("events", "export_stacks") or _groups_by_stack(access):
            with_stacks = {site for site in sites if self._stacks.get(site, Asked.NO) is not Asked.NO}
            self._note(with_stacks, place, "its Python frames are read, and differ in opscope")

    def _may_be_repeated(self, start: Access) -> bool:
        """As when a server's clients ask for it."""
        source = start.source
        around = (self._flow.calls.definitions.get(parent) for _, parent in source.ancestry(start.node))
        function = next(filter(None, around), None)
        if function is None or not function.is_exposed:
            return False
        inside = set(ast.walk(function.node))
        return not any(one.name == "stop" and one.node in inside for one in self._flow.accesses[source])

    def _of_object(self, place: Place) -> None:
        source, node = place
        call = source.parents[node]
        is_shown = isinstance(call, ast.Call) and last_name(call.func) in _SHOWING
        if is_shown or isinstance(call, StringField):
            self._note(sites_in(tracked(self._flow.of(node), Kind.TORCH_PROFILE)), place, "it is printed")
        if (
            isinstance(call, ast.Call)
            and last_name(call.func) in ("type", "isinstance")
            and node in call.args[:1]
        ):
            objects = tracked(
                self._flow.of(node), Kind.TORCH_PROFILE, Kind.EVENTS, Kind.ROWS, Kind.EVENT, Kind.ROW
            )
            self._note(sites_in(objects), place, "its class is tested")

    @cached_property
    def _patching_files(self) -> dict[str, bytes]:
        files = self._survey.all_files()
        return {self._survey.options.shown(path): data for path, data in files if b"profile" in data}

    @cached_property
    def _replaced_in(self) -> str | None:
        files = self._patching_files.items()
        return min((name for name, data in files if _REPLACES_THE_CLASS.search(data)), default=None)

    def _import_patched_in(self, source: Source) -> str | None:
        """As by `mock.patch("trainer.profile")`."""
        module = re.escape(module_of(source.path).stem.name.encode())
        names = rb"""(\.|,\s*["'])(torch|profiler|profile|profiler\.profile)["']"""
        patch = re.compile(_PATCH + rb"""["']?[\w.]*\b""" + module + names)
        return min((name for name, data in self._patching_files.items() if patch.search(data)), default=None)


def _may_be_unseen(handlers: frozenset[object]) -> bool:
    return not all(isinstance(handler, Function | Partial) for handler in handlers)


def _groups_by_stack(access: Access) -> bool:
    call = access.source.parents[access.node]
    if access.name != "key_averages" or access.form is not Form.ATTRIBUTE or not isinstance(call, ast.Call):
        return False
    keywords = (
        one.value
        for one in call.keywords
        if one.arg in ("group_by_stack_n", "include_python_functions", None)
    )
    return any(truth_of(depth) is not False for depth in (*call.args[1:2], *keywords))


def _expects_torchs_error(place: Place) -> bool:
    for child, parent in place.source.ancestry(place.node):
        expected = [handler.type for handler in getattr(parent, "handlers", ()) if handler.type]
        expected += [item.context_expr for item in getattr(parent, "items", ())]
        names = (last_name(part) for one in expected for part in ast.walk(one))
        if any(name in _TORCHS_ERRORS for name in names) and child in getattr(parent, "body", ()):
            return True
    return False
