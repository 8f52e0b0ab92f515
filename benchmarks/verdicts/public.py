"""Public programs under `opscope run` with no options: with a planted problem, and unmodified, idle and under load.

It needs torchvision, transformers, accelerate, lightning and matplotlib.
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import public_jobs

import opscope
from harness import Results

TOLERANCE = 0.15
PAIRS = 2


def run(folder, job, *launcher):
    script, *options = job.command.split()
    home = folder / job.folder
    text = (home / script).read_text()
    for old, new in job.edits:
        assert old in text, (script, old)
        text = text.replace(old, new)
    if job.edits:
        script = f"edited_{script}"
        (home / script).write_text(text)
    command = [sys.executable, *launcher, script, *options]
    environment = os.environ | dict(job.environment)
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def explained(folder, job, name):
    path = folder / "profiles" / f"{name}.opscope"
    path.unlink(missing_ok=True)
    run(folder, job, "-m", "opscope", "run", "-o", path)
    return opscope.load(path).explain()


def measured_saving(folder, slow, fixed):
    def seconds(job):
        return float(run(folder, job, folder / "programs/timed.py").split()[-1])

    return statistics.median(1 - seconds(fixed) / seconds(slow) for _ in range(PAIRS))


@contextmanager
def busy_process():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def in_words(findings):
    return ", ".join(f"{finding.cause} at {finding.where}" for finding in findings) or "none"


def planted(folder, results):
    rows = []
    print("| cause | program | estimated | measured | findings |\n|---|---|---|---|---|")
    for (cause, program), (slow, fixed) in public_jobs.PLANTED.items():
        findings = explained(folder, slow, f"{cause} in {program}")
        estimated = next((finding.saving for finding in findings[:2] if finding.cause == cause), None)
        measured = measured_saving(folder, slow, fixed)
        rows.append((estimated, measured))
        print(
            f"| {cause} | {program} | {estimated or 0:.2f} | {measured:.2f} | {in_words(findings)} |",
            flush=True,
        )
    far = sum(abs((estimated or 0) - measured) > TOLERANCE for estimated, measured in rows)
    results += [
        ("planted causes that are not named", sum(estimated is None for estimated, _ in rows), "jobs", 0),
        (f"estimates off by more than {TOLERANCE}", 100 * far / len(rows), "%", 20),
    ]


def unmodified(folder, results):
    """A finding is false if following its advice gains nothing."""
    false = 0
    print("| program | finding | estimated | measured |\n|---|---|---|---|")
    for name, job in public_jobs.UNMODIFIED.items():
        findings = explained(folder, job, name)
        for finding in findings:
            fixed = public_jobs.ADVICE_FOLLOWED.get((name, finding.cause))
            measured = fixed and measured_saving(folder, job, fixed)
            false += not measured or measured <= 0
            shown = "not followed" if fixed is None else f"{measured:.2f}"
            print(f"| {name} | {in_words([finding])} | {finding.saving or 0:.2f} | {shown} |", flush=True)
        if not findings:
            print(f"| {name} | none | | |", flush=True)
    results.append(("false findings, idle", false, "findings", 0))


def under_load(folder, results):
    false = 0
    print("| program | findings beside a busy process |\n|---|---|")
    with busy_process():
        for name, job in public_jobs.UNMODIFIED.items():
            findings = explained(folder, job, f"{name} under load")
            causes = {finding.cause for finding in findings} - {"cpu_contention"}
            false += sum((name, cause) not in public_jobs.ADVICE_FOLLOWED for cause in causes)
            print(f"| {name} | {in_words(findings)} |", flush=True)
    results.append(("false findings, beside a busy process", false, "findings", 0))


def main():
    parts = {part.__name__: part for part in (planted, unmodified, under_load)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="The programs are cloned into this folder, unless they are there."
    )
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    public_jobs.check_out(folder)
    public_jobs.write_data(folder)
    limits = []
    for name in arguments.only:
        parts[name](folder, limits)
        print()
    results = Results()
    for limit in limits:
        results.limit(*limit)
    results.finish()


if __name__ == "__main__":
    main()
