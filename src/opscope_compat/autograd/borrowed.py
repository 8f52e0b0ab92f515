"""What the old modules imported for their own use. They had no `__all__`, so projects took these from them too."""

from opscope_compat.moves import LEGACY, PROFILER, UTIL

_TYPES = ["typing.Any", "typing.Dict", "typing.List", "typing.Optional", "typing.Tuple"]
_TOOLS = ["collections.defaultdict", "collections.namedtuple", "itertools", "math", "operator.attrgetter"]
_IMPORTED = {
    PROFILER: [*_TYPES, *_TOOLS, "contextlib.ContextDecorator", "torch.futures.Future", "warnings.warn"],
    UTIL: [*_TYPES, *_TOOLS, "bisect"],
    LEGACY: ["itertools", "warnings.warn"],
    "torch.profiler.profiler": [*_TYPES, "typing.Callable", "typing.Iterable"],
}
BORROWED = {
    module: {dotted.rpartition(".")[2]: dotted for dotted in imported}
    for module, imported in _IMPORTED.items()
}
"""Per module and name, where the name really lives."""
_AMBIGUOUS = ("Future", "warn")


def star_exports(module: str) -> list[str]:
    """Not those that would replace the importer's `concurrent.futures.Future` or `logging.warn`."""
    return [name for name in BORROWED[module] if name not in _AMBIGUOUS]
