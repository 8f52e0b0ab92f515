"""Say why the steps are slow, where, and what to try. Several files are ranks of one job."""

import argparse
import sys
from pathlib import Path

from opscope.analysis.causes.explain import Explainer
from opscope.cli import cuts, reading
from opscope.cli.output import show
from opscope.formats.table import note_lines
from opscope.results.explanation import Explanation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE", help="files, or folders of them")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    cuts.add_arguments(parser)
    reading.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    files, explainer = reading.Reading(arguments), Explainer()
    paths = files.find(arguments.paths, ())
    for _, trace in cuts.parts(arguments, files, paths):
        explainer.add(trace)
        del trace
    if len(paths) > 1 or arguments.paths[0].is_dir():
        files.describe_the_job()
    files.check_strictly()
    explanation = Explanation(explainer, [*files.gaps, *cuts.in_words(arguments)])
    if arguments.format == "json":
        show(explanation.to_json())
        sys.stderr.write(note_lines(files.notes))
    else:
        show(str(explanation) + note_lines(files.notes))
    return 0
