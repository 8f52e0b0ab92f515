"""What code reads from a profiler's results: their members, their text and their times."""

import ast
import re

from codemods import known
from codemods.decisions.survey import Difference, Need
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow import old_api
from codemods.flow.lookups import Access, Form
from codemods.flow.values import (
    NONE,
    UNKNOWN,
    External,
    Kind,
    Place,
    Tracked,
    Values,
    external,
    of_type,
    tracked,
)
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source, last_name, string_value
from codemods.source.syntax import StringField, none_test
from opscope_compat.moves import ATTRIBUTES, Owner

_NAME = "results"
_SAME_TEXT = {*old_api.METHODS[Kind.TEXT], "join", "expandtabs"}
_PARSERS = {"search", "match", "fullmatch", "findall", "finditer", "split", "sub", "subn"}
_PARSERS |= {"StringIO", "BytesIO", "assertRegex", "reader"}
_SEARCHES = ("assertIn", "assertNotIn")
_SAME_IN_TORCH_PROFILER = {"key_averages", "function_events", "__enter__", "__exit__"}
_ONLY_IN_SUCCESSORS = {"step", "start", "stop", "events"}
"""Members by which code tells the new profilers from the old."""
_OF_ANY_OBJECT = {"__init__", "__class__", "__dict__", "__repr__", "__str__", "__doc__", "__module__"}
_OLD_TEXT = re.compile(r"\b([KMG]?b|cuda_\w+|FunctionEvent\w*)\b")
_RENUMBERED = re.compile(r"torch\..*\.(ProfilerActivity\.(?!CPU)|ProfilerState\.KINETO)\w*")
_WHOLE_NUMBER_FORMAT = re.compile(r"[dxXob]'?$")
_READ_ROWS = "its units and widths have changed (Kb is now KB), so read the rows instead"
_PARSED = Difference(_NAME, "the table's text is parsed", _READ_ROWS, "2.8")
_SEARCHED = Difference(_NAME, "the text is searched for an old spelling", _READ_ROWS)
_INTEGER = Difference(_NAME, "a time is used as an integer", "it is now a float, so put int() around it")
_NONE_UNTIL_END = Difference(
    _NAME, "the events are None until the run ends", "they are now empty, so keep a flag"
)


class _Results(Rewriter):
    def inspect(self, source: Source) -> None:
        for access in self.flow.accesses[source]:
            for owner in tracked(access.owners):
                self._of_member(access, owner)
        for node in self.flow.holding_tracked[source]:
            values, place = self.flow.of(node), Place(source, node)
            if texts := tracked(values, Kind.TEXT):
                self._of_text(texts, place)
            if (times := tracked(values, Kind.TIME)) and self._needs_integer(source, node):
                self.survey.note_difference(times, place, _INTEGER)
            if events := tracked(values, Kind.EVENTS):
                self._of_events(events, place)
            if profiles := tracked(values, Kind.PROFILE):
                self._of_profile(profiles, place)

    def _of_member(self, access: Access, owner: Tracked) -> None:
        survey, name, place = self.survey, access.name, Place(access.source, access.node)
        if owner.kind is Kind.TEXT and name not in _SAME_TEXT and hasattr(str, name or ""):
            call = access.source.parents[access.node]
            if isinstance(call, ast.Call) and old_api.is_layout_only(call):
                survey.note([owner], Need.TORCH_CLASSES, place, _PARSED.reason)
            else:
                survey.note_difference([owner], place, _PARSED)
        kind = old_api.OWNERS.get(owner.kind)
        if kind is None or name is None or (name in ATTRIBUTES and kind in ATTRIBUTES[name].owners):
            return
        if name in known.ONLY_IN_SHIM.get(kind, ()):
            difference = Difference(
                _NAME, f"`{name}` is not the same in today's torch", "rework this by hand"
            )
            survey.note_difference([owner], place, difference)
        if kind not in known.IN_OPSCOPE or (name == "function_events" and kind is Owner.PROFILE):
            return
        in_opscope = known.IN_OPSCOPE_ROWS if owner.kind is Kind.ROWS else known.IN_OPSCOPE[kind]
        is_torchs = name in known.MEMBERS[kind] or name in _OF_ANY_OBJECT
        is_own_field = kind is Owner.ROW and not is_torchs and name in self.flow.objects.stored_names
        if access.form is not Form.ATTRIBUTE and name in _ONLY_IN_SUCCESSORS:
            survey.note(
                [owner], Need.TORCH_CLASSES, place, f"it is asked for `{name}`, which its successors have"
            )
        elif not access.is_reading and kind is not Owner.ROW:
            survey.note([owner], Need.TORCH_CLASSES, place, f"`{name}` is assigned")
        elif name not in in_opscope and not is_own_field and (is_torchs or not _may_be_others(access, owner)):
            survey.note([owner], Need.TORCH_CLASSES, place, f"`{name}` is not the same in opscope")
        elif kind is Owner.PROFILE and name not in _SAME_IN_TORCH_PROFILER:
            survey.note([owner], Need.NOT_TORCH_PROFILER, place, f"torch.profiler's `{name}` differs")

    def _of_text(self, texts: list[Tracked], place: Place) -> None:
        source, node = place
        parent = source.parents[node]
        call = source.parents[parent] if isinstance(parent, ast.keyword) else parent
        function = last_name(call.func) if isinstance(call, ast.Call) and call.func is not node else ""
        is_indexed = (
            isinstance(parent, ast.Subscript) and parent.value is node and not string_value(parent.slice)
        )
        if is_indexed or node is getattr(parent, "iter", None) or function in _PARSERS:
            self.survey.note_difference(texts, place, _PARSED)
        needles = [parent.left] if isinstance(parent, ast.Compare) else []
        needles += call.args[:1] if isinstance(call, ast.Call) and function in _SEARCHES else []
        origins = (
            one.node
            for needle in needles
            if needle is not node
            for one in self.survey.origins.of(source, needle)
        )
        if any(_OLD_TEXT.search(string_value(origin) or "") for origin in origins):
            self.survey.note_difference(texts, place, _SEARCHED)

    def _needs_integer(self, source: Source, node: ast.AST) -> bool:
        parent = source.parents[node]
        if isinstance(parent, ast.BinOp):
            sides = (parent.left, parent.right)
            is_repeat = any(string_value(side) or isinstance(side, ast.List) for side in sides)
            is_bitwise = isinstance(parent.op, ast.LShift | ast.RShift | ast.BitAnd | ast.BitOr)
            return is_bitwise or (is_repeat and isinstance(parent.op, ast.Mult))
        if isinstance(parent, StringField):
            return bool(parent.format_spec and _WHOLE_NUMBER_FORMAT.search(ast.unparse(parent.format_spec)))
        call = source.parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call):
            return False
        name, template = last_name(call.func), string_value(getattr(call.func, "value", None)) or ""
        if name == "isinstance":
            classes = {cls.name for cls in of_type(External, self.flow.within(self.flow.of(call.args[-1])))}
            return "int" in classes and "float" not in classes
        return name == "range" or (name == "format" and _formats_as_integer(template, call, node))

    def _of_events(self, events: list[Tracked], place: Place) -> None:
        survey, (source, node) = self.survey, place
        parent = source.parents[node]
        is_stored_into = isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load)
        if is_stored_into or (isinstance(parent, ast.AugAssign) and parent.target is node):
            survey.note(events, Need.TORCH_CLASSES, place, "the event list is changed")
        elif isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mult):
            survey.note(events, Need.TORCH_CLASSES, place, "the events must be a list")
        elif none_test(parent, node) and last_name(node) != "function_events":
            survey.note_difference([one for one in events if one.site.is_old], place, _NONE_UNTIL_END)

    def _of_profile(self, profiles: list[Tracked], place: Place) -> None:
        survey, (source, node) = self.survey, place
        parent = source.parents[node]
        is_read = isinstance(parent, ast.Attribute) and parent.attr in (
            "key_averages",
            "table",
            "total_average",
        )
        if isinstance(parent, ast.withitem) and parent.context_expr is node:
            is_new = isinstance(node, ast.Call)
            if _expects_refusal(source, node, is_alone=False) and (
                not is_new or self._may_be_nested(source, parent)
            ):
                reason = "a RuntimeError is expected, for a second run"
                survey.note(profiles, Need.OLD_BEHAVIOUR, place, reason, only_on_torch=is_new)
        elif is_read and _expects_refusal(source, node, is_alone=True):
            survey.note(
                profiles, Need.OLD_BEHAVIOUR, place, "a RuntimeError is expected, for an early result", True
            )
        call = source.parents[parent] if isinstance(parent, ast.keyword) else parent
        if isinstance(call, ast.Call) and _may_print(call, self.flow.of(call.func)):
            survey.note(profiles, Need.NOT_TORCH_PROFILER, place, "it is printed")

    def _may_be_nested(self, source: Source, item: ast.withitem) -> bool:
        """Whether the file enters another profiler, which may happen inside this one or around it."""
        others = (other.context_expr for other in source.every(ast.withitem) if other is not item)
        return any(tracked(self.flow.of(other), Kind.PROFILE, Kind.TORCH_PROFILE) for other in others)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        plan.report_differences(source, _NAME)
        if name := self.survey.cut_off.get(source.path):
            message = (
                f"`{name}` takes it to more code than can be followed; there, only old names are looked for"
            )
            for site in self.survey.torch_profiles.intersection(self.survey.sites_by_file[source]):
                plan.report(source, site.node, _NAME, Status.KEPT, message)
        for node in source.every(ast.Attribute) if source in self.flow.files else ():
            if _is_renumbered(source, node, self.flow.of(node)):
                message = "the members of this enum have other numbers than in torch 1.12, so use their names"
                if not self.survey.options_at(source).has_floor("2.4"):
                    plan.report_unless_kept(source, node, _NAME, message)
        for access in self.flow.accesses.get(source, ()):
            if access.name and self._is_unheard_of(access, access.name):
                message = (
                    f"`{access.name}` is not known to exist on this object in torch {known.NEWEST_TORCH}"
                )
                if self.survey.fallbacks.is_guarded(source, access.node, access.name):
                    plan.report(
                        source, access.node, _NAME, Status.KEPT, f"{message}, and the code allows for that"
                    )
                else:
                    plan.report_unless_kept(source, access.node, _NAME, message, raises=True)

    def _is_unheard_of(self, access: Access, name: str) -> bool:
        """Whether all that this can be read off is torch's, and none of it is known to have the member."""
        owners = access.owners - NONE
        is_explained = name in ATTRIBUTES or name in _OF_ANY_OBJECT or name in self.flow.objects.stored_names
        if not owners or not access.is_reading or access.is_soft or is_explained:
            return False
        for owner in owners:
            if not isinstance(owner, Tracked) or owner.kind not in old_api.OWNERS or owner.site.subclassed:
                return False
            kind = old_api.OWNERS[owner.kind]
            is_torchs = owner.site.is_old or owner.site.name.startswith("torch")
            if not is_torchs or name in known.MEMBERS[kind] or name in known.ONLY_IN_SHIM.get(kind, ()):
                return False
        return True


def _may_be_others(access: Access, owner: Tracked) -> bool:
    """Whether a member that `owner` never had may be meant for another object that reaches this place."""
    others = (
        one for one in access.owners - NONE if not isinstance(one, Tracked) or one.kind is not owner.kind
    )
    return not access.is_soft and any(others)


def _is_renumbered(source: Source, node: ast.Attribute, values: Values) -> bool:
    """Whether the number of an activity or state is taken. Only the first of each has kept its own."""
    user = source.parents[node]
    takes_number = last_name(getattr(user, "func", user)) in ("int", "value")
    return takes_number and any(_RENUMBERED.fullmatch(one.name) for one in of_type(External, values))


def _may_print(call: ast.Call, callees: Values) -> bool:
    name = last_name(call.func)
    return external(name) <= callees or not callees - UNKNOWN or name in ("info", "debug", "warning")


def _formats_as_integer(template: str, call: ast.Call, argument: ast.AST) -> bool:
    fields = re.findall(r"{([^{}:]*)(?::([^{}]*))?}", template)
    keywords = (keyword.arg for keyword in call.keywords if keyword.value is argument)
    name = next(keywords, None) or next((str(at) for at, one in enumerate(call.args) if one is argument), "")
    return any(
        (field or str(at)) == name and _WHOLE_NUMBER_FORMAT.search(spec)
        for at, (field, spec) in enumerate(fields)
    )


def _expects_refusal(source: Source, node: ast.AST, is_alone: bool) -> bool:
    """Whether `node`'s statement stands right under `except RuntimeError` or `raises(RuntimeError)`."""
    statement, guard = next(step for step in source.ancestry(node) if isinstance(step[0], ast.stmt))
    body = getattr(guard, "body", [])
    if statement not in body or (is_alone and len(body) > 1):
        return False
    expected = [handler.type for handler in getattr(guard, "handlers", ()) if handler.type]
    expected += [item.context_expr for item in getattr(guard, "items", ())]
    return any(last_name(part) == "RuntimeError" for one in expected for part in ast.walk(one))


register(
    Rule(
        name=_NAME,
        summary="A table whose text is parsed, a time that is used as an integer, or a member that is not known "
        "to work as it did: the old profiler is shimmed, and a use of `torch.profiler` is reported.",
        triggers=(
            "ProfilerActivity.CUDA.value",
            "int( ProfilerActivity",
            "key_averages",
            "profiler_util _format_memory",
            "profiler_util _build_table",
            ".events() prof",
        ),
        before="""\
from torch.autograd import profiler

with profiler.profile(profile_memory=True) as prof:
    step()
assert "Gb" not in prof.table()
""",
        after="""\
from opscope_compat.autograd import profiler

with profiler.profile(profile_memory=True) as prof:
    step()
assert "Gb" not in prof.table()
""",
        rewriter=_Results,
    )
)
