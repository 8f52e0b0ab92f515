"""What code does with the old classes themselves, and where their objects go out of sight."""

import ast

from codemods.decisions.survey import Need, Survey
from codemods.flow import old_api
from codemods.flow.lookups import Access
from codemods.flow.objects import decorators
from codemods.flow.values import (
    NONE,
    UNKNOWN,
    External,
    Kind,
    Place,
    Site,
    Tracked,
    Values,
    is_unproven,
    of_type,
    sites_in,
    tracked,
)
from codemods.source import Source, last_name

_STAND_INS = {"new", "new_callable", "side_effect", "wraps"}
_SEE_ARGUMENTS = {"call_args", "call_args_list", "mock_calls", "assert_has_calls", "side_effect"}
_MOCK_ASSERTIONS = {"assert_called_with", "assert_called_once_with", "assert_any_call"}
_TYPE_TESTS = ("isinstance", "issubclass", "assertIsInstance", "assertNotIsInstance")


def note_escapes(survey: Survey) -> None:
    flow = survey.flow
    for escape, values in flow.escapes.items():
        _leaves(survey, values, Place(escape.source, escape.node), escape.how)
    for definition in flow.calls.definitions.values():
        if definition.is_exposed:
            how = (
                f"is returned by {getattr(definition.node, 'name', 'a lambda')} to callers that we cannot see"
            )
            _leaves(survey, definition.returns.values, Place(definition.source, definition.node), how)
    for source in (source for source in flow.files if source.path in survey.cut_off):
        reason = f"`{survey.cut_off[source.path]}` takes it to more code than can be followed"
        for site in survey.near(source, flow.sites.values()):
            takes_options = any(keyword.arg is None for call in site.calls for keyword in call.keywords)
            need = Need.OLD_BEHAVIOUR if takes_options else Need.TORCH_CLASSES
            survey.escaped.add(site)
            survey.note([site], need, Place(source, source.tree), reason)


def _leaves(survey: Survey, values: Values, place: Place, how: str) -> None:
    inside = list(survey.flow.ours_within(values))
    objects = [one for one in tracked(inside) if one.kind not in old_api.DATA]
    classes = survey.old_profiles.intersection(inside)
    survey.escaped |= sites_in(objects) | classes
    survey.note(classes, Need.OLD_BEHAVIOUR, place, f"the class {how}")
    if classes:  # that code may test the project's profilers for it
        survey.group(survey.near(place.source, survey.old_profiles))
    survey.note(objects, Need.TORCH_CLASSES, place, f"the profiler or its result {how}")


class ClassUses:
    """Subclassing, patching, annotating and testing for a class, in one file."""

    def __init__(self, survey: Survey, source: Source) -> None:
        self._survey = survey
        self._source = source
        self._of = survey.flow.of

    def note(self) -> None:
        survey, source = self._survey, self._source
        for site in survey.sites_by_file[source]:
            if site.is_old:
                self._of_site(site)
        for access in survey.flow.accesses[source]:
            if self._is_inspected(access):
                self._fixes_class(access.node, access.owners, "its signature is read")
            else:
                self._changes_class(access.node, access.owners, f"the class's `{access.name}` is used")
            mocks = tracked(access.owners, Kind.MOCK)
            if access.name in _SEE_ARGUMENTS:
                reason = "a test reads the arguments of its mock"
                survey.note(mocks, Need.OLD_BEHAVIOUR, Place(source, access.node), reason)
            elif access.name in _MOCK_ASSERTIONS and isinstance(
                call := source.parents[access.node], ast.Call
            ):
                for site in sites_in(mocks):
                    survey.assertions[site][call] = source
            if access.name != "__class__":
                survey.keep_class(
                    self._believed(access.owners), Place(source, access.node), "callers pass theirs in"
                )
        for node in survey.flow.holding_tracked[source]:
            if len(profiles := sites_in(tracked(self._of(node), Kind.PROFILE))) > 1:
                survey.group(profiles)
        for node in source.nodes if survey.flow.sites else ():
            if isinstance(node, ast.Call):
                self._of_call(node)
            elif isinstance(node, ast.Compare):
                self._of_comparison(node)
            elif isinstance(node, ast.MatchClass):
                sites = (site for site in survey.sites_by_file[source] if site.node is node.cls)
                self._tested_for(node, [site for site in sites if site.is_old], UNKNOWN)

    def _is_inspected(self, access: Access) -> bool:
        user = self._source.parents[access.node]
        return last_name(getattr(user, "func", user)) in (*old_api.INSPECTING, "__code__")

    @staticmethod
    def _believed(owners: Values) -> list[Site]:
        return [site for site in sites_in(tracked(owners)) if site.is_old and site.is_believed]

    def _profiles_near(self) -> set[Site]:
        return self._survey.near(self._source, self._survey.old_profiles)

    def _changes_class(self, node: ast.AST, values: Values, reason: str) -> None:
        """What is done to the class through one name must reach the objects made through the others."""
        if classes := self._survey.old_profiles & values:
            self._survey.group(self._profiles_near())
            self._survey.note(classes, Need.OLD_BEHAVIOUR, Place(self._source, node), reason)

    def _of_site(self, site: Site) -> None:
        survey, reference, place = self._survey, site.reference, Place(site.source, site.node)
        assert reference is not None
        if site.subclassed:
            survey.note([site], Need.OLD_BEHAVIOUR, place, "a subclass may rely on the old internals")
        if reference.pinned:
            survey.note([site], Need.OLD_BEHAVIOUR, place, "the name may also mean something else")
        if reference.is_patch and site in survey.old_profiles:
            survey.group(self._profiles_near())
            call = reference.expression
            is_replaced = len(call.args) > (2 if reference.name_string else 1)
            if is_replaced or any(keyword.arg in _STAND_INS for keyword in call.keywords):
                survey.note([site], Need.OLD_BEHAVIOUR, place, "a stand-in takes the class's arguments")
        if self._is_dispatched_on(site):
            self._fixes_class(site.node, frozenset([site]), "a function is chosen by the class")
        if reference.is_assigned:
            self._changes_class(site.node, frozenset([site]), "the class is replaced")
        if site.is_believed:  # it may be one that went out of sight
            survey.group({site, *survey.near(self._source, survey.escaped)})
        if site not in survey.old_profiles and (made_from := site.parts.values):
            parts = tracked(made_from)
            # What went out of sight, into a pickle for instance, may be what comes back here.
            survey.group({site, *sites_in(parts), *(survey.escaped if made_from & UNKNOWN else ())})
            survey.note(parts, Need.TORCH_CLASSES, place, "its events go into a list or row made by hand")

    def _is_dispatched_on(self, site: Site) -> bool:
        """As in an annotation under `singledispatch`'s `register`."""
        functions = (
            parent for _, parent in self._source.ancestry(site.node) if isinstance(parent, ast.FunctionDef)
        )
        return self._source.in_annotation(site.node) and any(
            "register" in decorators(one) for one in functions
        )

    def _of_call(self, call: ast.Call) -> None:
        survey, name = self._survey, last_name(call.func)
        callees = self._of(call.func) - NONE
        if len(callees) > 1 and (classes := survey.old_profiles & callees):
            survey.group(classes)
            if len(classes) < len(callees):
                reason = "the call may also be of something else"
                is_broken = any(keyword.arg in old_api.LOST_BY_PROFILE for keyword in call.keywords)
                need = Need.OLD_BEHAVIOUR if is_broken else Need.TORCH_CLASSES
                survey.note(classes, need, Place(self._source, call), reason)
        if name in ("object", "setattr", "multiple") and call.args:
            self._changes_class(call, self._of(call.args[0]), "the class is patched")
        elif name in _TYPE_TESTS and len(call.args) >= 2:
            self._of_type_test(call)
        elif name == "id" and call.args:
            self._fixes_class(call, self._of(call.args[0]), "the class is compared")
        elif name in old_api.INSPECTING and call.args:
            self._fixes_class(call, self._of(call.args[0]), "its signature is read")

    def _of_type_test(self, call: ast.Call) -> None:
        subject, subjects = call.args[0], self._of(call.args[0])
        classes = list(self._survey.flow.within(self._of(call.args[1])))
        if any(cls.name == "list" for cls in of_type(External, classes)):
            events = tracked(subjects, Kind.EVENTS)
            self._survey.note(
                events, Need.TORCH_CLASSES, Place(self._source, call), "the events must be a list"
            )
        is_own = all(isinstance(one, Tracked) and one.site.is_old for one in subjects - NONE)
        if not is_own or self._comes_from_callers(subject):
            subjects |= UNKNOWN
        self._tested_for(call, [cls for cls in of_type(Site, classes) if cls.is_old], subjects)

    def _comes_from_callers(self, subject: ast.expr) -> bool:
        """The project's own calls show only some of what a function gets."""
        origins = self._survey.origins
        names = (place for place in origins.of(self._source, subject) if isinstance(place.node, ast.Name))
        scopes = self._survey.project.scopes
        bindings = (one for source, name in names for one in scopes(source).reaching(last_name(name), name))
        return any(isinstance(binding.node, ast.arg) for binding in bindings)

    def _tested_for(self, node: ast.AST, classes: list[Site], subjects: Values) -> None:
        survey, place = self._survey, Place(self._source, node)
        for cls in classes:
            if cls.kind is Kind.LABEL:
                continue
            if cls in survey.old_profiles and not is_unproven(subjects):
                survey.group({cls, *sites_in(subjects)})
                survey.note([cls], Need.NOT_TORCH_PROFILER, place, "its class is tested")
                continue
            tested = sites_in(subjects)
            if is_unproven(subjects):
                survey.keep_class([cls], place, "objects from elsewhere are tested for it")
                tested |= survey.near(self._source, survey.escaped)
            survey.note(
                tested, Need.TORCH_CLASSES, place, "the class of the profiler or its result is tested"
            )

    def _of_comparison(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        if not any(isinstance(side, ast.Constant) for side in sides):
            for side in sides:
                self._fixes_class(node, self._of(side), "the class is compared")

    def _fixes_class(self, node: ast.AST, values: Values, reason: str) -> None:
        """Not even a subclass can stand in for a class whose identity or signature counts."""
        survey = self._survey
        if classes := survey.old_profiles.intersection(survey.flow.ours_within(values)):
            survey.keep_class(classes | self._profiles_near(), Place(self._source, node), reason)
