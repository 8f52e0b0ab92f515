"""Small jobs for each cause: whether `explain` names the cause and its line, and how good its estimated saving is.

With the argument `cuda`, it runs the jobs for a device, on the simulated GPU. Other arguments choose causes.
"""

import statistics
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "tests")]

from small_jobs import JOBS

import cause_programs as programs
from harness import Results
from opscope.analysis.causes import CAUSES

TOLERANCE = 0.15
PAIRS = 3


def measured_saving(program, needs):
    pairs = [[programs.seconds(program, needs, is_slow) for is_slow in (True, False)] for _ in range(PAIRS)]
    return statistics.median(1 - fixed / slow for slow, fixed in pairs)


def main():
    chosen = set(sys.argv[1:]) - {"cuda"}
    named = []
    errors = []
    print("| cause | job | named | estimated | measured | findings |\n|---|---|---|---|---|---|")
    for cause in CAUSES:
        needs = cause.example_needs
        if not programs.can_run(needs) or (chosen and cause.name not in chosen):
            continue
        for job, program in (("example", cause.example), ("second", JOBS[cause.name])):
            findings = programs.explained(program, needs, is_slow=True)
            found = next((finding for finding in findings[:2] if finding.cause == cause.name), None)
            named.append(found is not None and found.where.startswith(programs.marked_line(program)))
            measured = measured_saving(program, needs)
            estimated = "none"
            if found is None or found.saving is not None:
                saving = found.saving if found else 0
                errors.append(abs(saving - measured))
                estimated = f"{saving:.2f}"
            listed = ", ".join(f"{finding.cause} at {finding.where}" for finding in findings)
            print(
                f"| {cause.name} | {job} | {named[-1]} | {estimated} | {measured:.2f} | {listed} |",
                flush=True,
            )
    print()
    results = Results()
    results.limit("jobs whose cause or line is not named", named.count(False), "jobs", 0)
    far = sum(error > TOLERANCE for error in errors)
    results.limit(
        f"of {len(errors)} estimates, off by more than {TOLERANCE}", 100 * far / len(errors), "%", 20
    )
    results.limit("median error of an estimate", statistics.median(errors), "of the run")
    results.finish()


if __name__ == "__main__":
    main()
