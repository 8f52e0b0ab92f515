"""Which profilers are made with `with_stack`."""

from enum import Enum, auto

from codemods.decisions.survey import Survey
from codemods.flow.values import UNKNOWN, Option, Site, Tracked, of_type, sites_in
from codemods.source import keyword_value
from codemods.source.syntax import truth_of

_KEYWORD = "with_stack"


class Asked(Enum):
    NO = auto()
    PERHAPS = auto()
    """Its options come from code that we cannot see."""
    YES = auto()


class StackOption(dict[Site, Asked]):
    def __init__(self, survey: Survey) -> None:
        self._flow = survey.flow
        accesses = (access for found in self._flow.accesses.values() for access in found)
        writes = (access for access in accesses if access.name == _KEYWORD and not access.is_reading)
        set_later = sites_in(owner for write in writes for owner in write.owners)
        for site in (*survey.old_profiles, *survey.torch_profiles):
            self[site] = Asked.YES if site in set_later else self._by_arguments(site)

    def _by_arguments(self, site: Site) -> Asked:
        calls = site.calls | site.partials
        options = [option for call in calls for option in self._flow.options_in(call)]
        values = [option.value for option in of_type(Option, options) if option.name == _KEYWORD]
        values += filter(None, (keyword_value(call, _KEYWORD) for call in calls))
        if any(truth_of(value, default=True) is not False for value in values):
            return Asked.YES
        return Asked.PERHAPS if UNKNOWN.intersection(options) else Asked.NO

    def among(self, values: list[Tracked]) -> list[Tracked]:
        """Those that come from a profiler that is."""
        return [value for value in values if self.get(value.site) is Asked.YES]
