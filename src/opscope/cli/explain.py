"""Say why and where the steps are slow, and what to try. Several files count as the ranks of one job."""

import argparse
import sys
from pathlib import Path

from opscope.analysis.explain.digest import Digest, digests_of
from opscope.analysis.explain.explainer import Explainer
from opscope.cli import cuts, reading
from opscope.cli.output import show
from opscope.formats.table import note_lines
from opscope.results.explanation import Explanation
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE", help="Read these files or folders.")
    parser.add_argument(
        "--format",
        choices=("text", "json"),
        default="text",
        help="Print in this format. The default is text.",
    )
    cuts.add_arguments(parser)
    reading.add_arguments(parser)


def _digests(trace: Trace, path: Path) -> list[Digest]:
    return digests_of(trace)


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments, cuts.Cut.chosen(arguments))
    paths = files.find(arguments.paths, outputs=())
    is_a_job = len(paths) > 1 or arguments.paths[0].is_dir()
    explainer = Explainer(has_all_files=is_a_job)
    for path, digests in files.each(paths, _digests, may_skip=len(paths) > 1):
        explainer.combine(digests, files.name_of(path))
    if is_a_job:
        files.check_ranks()
    files.check_strictly()
    explanation = Explanation(explainer, [*files.gaps, *files.cut.as_gaps()])
    if arguments.format == "json":
        show(explanation.to_json())
        sys.stderr.write(note_lines(files.notes))
    else:
        show(str(explanation) + note_lines(files.notes))
    return 0
