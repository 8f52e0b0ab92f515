"""The causes of slow steps. Each module that defines a `Cause` registers it, so a new cause is one new file."""

import importlib
import pkgutil

from opscope.analysis.causes.cause import Cause
from opscope.analysis.causes.finding import Finding as Finding  # pickles from version 0.1 look for it here

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

CAUSES = [cause() for cause in sorted(Cause.__subclasses__(), key=lambda cause: (cause.order, cause.name))]
