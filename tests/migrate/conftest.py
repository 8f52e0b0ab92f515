import textwrap
from pathlib import PurePath
from typing import NamedTuple

import pytest

from codemods.findings import Options
from codemods.migration import migrate_python
from codemods.rules import mentions_profiler


class Outcome(NamedTuple):
    files: dict
    findings: list

    @property
    def code(self):
        return self.files["main.py"]

    @property
    def statuses(self):
        return {finding.status.value for finding in self.findings}


@pytest.fixture
def migrate():
    """Migrates one text or a dict of files, and checks that a second run changes nothing."""

    def once(files, options):
        seeds = [path for path, data in files.items() if mentions_profiler(data)]
        result = migrate_python(files, seeds, files.__getitem__, options)
        assert not result.errors
        return files | {path: new for path, (_, new) in result.changed.items()}, result.findings

    def run(files, **options):
        files = {"main.py": files} if isinstance(files, str) else files
        before = {
            PurePath("/project", name): textwrap.dedent(text).lstrip("\n").encode()
            for name, text in files.items()
        }
        after, findings = once(before, Options(**options))
        assert once(after, Options(**options))[0] == after
        return Outcome(
            {str(path.relative_to("/project")): data.decode() for path, data in after.items()}, findings
        )

    return run
