"""Say why and where the steps are slow, and what to try. Several files count as the ranks of one job."""

import argparse
import sys
from pathlib import Path

from opscope.analysis.explain.explainer import Explainer
from opscope.cli import cuts, reading
from opscope.cli.output import show
from opscope.formats.table import note_lines
from opscope.results.explanation import Explanation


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


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments)
    paths = files.find(arguments.paths, outputs=())
    explainer = Explainer()
    for _, trace in cuts.parts(arguments, files, paths):
        explainer.add(trace)
        del trace  # Only one file is in memory at a time.
    if len(paths) > 1 or arguments.paths[0].is_dir():
        files.check_ranks()
    files.check_strictly()
    explanation = Explanation(explainer, [*files.gaps, *cuts.as_gaps(arguments)])
    if arguments.format == "json":
        show(explanation.to_json())
        sys.stderr.write(note_lines(files.notes))
    else:
        show(str(explanation) + note_lines(files.notes))
    return 0
