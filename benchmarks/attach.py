"""`opscope attach` on three unedited jobs, and what 50 attaches leave behind."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import Results, run_child

ATTACHES = 50
TURNS = 400
PAIRS = 3  # One pair can drift by 1% without any attach.


def slow_preparation():
    return sum(number * number for number in range(400_000))


def trainer():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    class Tokens(torch.utils.data.Dataset):
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            slow_preparation()
            print("ready", flush=True)
            return dict.fromkeys(("input_ids", "labels"), torch.randint(2000, (64,)))

    model = GPT2LMHeadModel(GPT2Config(vocab_size=2000, n_positions=64, n_embd=128, n_layer=2, n_head=4))
    arguments = TrainingArguments("out", save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True)
    Trainer(model, arguments, train_dataset=Tokens()).train()


def server():
    """The main thread only waits, and each request gets a thread of its own."""
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    import torch

    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            slow_preparation()
            with torch.no_grad():
                model(torch.ones(32, 256))
            self.send_response(200)
            self.end_headers()

    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    thread = threading.Thread(target=listener.serve_forever)
    thread.start()
    client = f"import urllib.request as u\nwhile True: u.urlopen('http://127.0.0.1:{listener.server_port}')"
    subprocess.Popen([sys.executable, "-c", client], env={})
    print("ready", flush=True)
    thread.join()


def ranks():
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    while True:
        if torch.distributed.get_rank() == 1:
            slow_preparation()
        model(torch.ones(32, 256)).sum().backward()
        optimizer.step()
        print("ready", flush=True)


def twin():
    """Trains for the number of steps on each line of input. Prints the time, and a digest of the weights."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    model = torch.nn.TransformerEncoderLayer(64, 4, 128)
    optimizer = torch.optim.Adam(model.parameters())
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            optimizer.zero_grad()
            model(torch.randn(16, 4, 64)).square().mean().backward()
            optimizer.step()
        digest = hash(tuple(torch.nn.utils.parameters_to_vector(model.parameters()).tolist()))
        print(time.perf_counter() - start, digest, flush=True)


@contextmanager
def started(name, *launcher, stdout=None):
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        command = [sys.executable, *launcher, os.path.abspath(__file__), "--child", name]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        streams = {"stdin": subprocess.PIPE, "stdout": stdout or log, "stderr": log}
        job = subprocess.Popen(command, cwd=folder, env=environment, text=True, **streams)
        try:
            while "ready" not in (job.stdout.readline() if stdout else Path(log.name).read_text()):
                assert job.poll() is None, Path(log.name).read_text()
                time.sleep(0.2)
            yield job, folder
        finally:
            job.terminate()
            job.wait()


def attach(job, folder, *options):
    command = [sys.executable, "-m", "opscope", "attach", str(job.pid), *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def seconds_to_the_cause(name, *launcher):
    with started(name, *launcher) as (job, folder):
        start = time.perf_counter()
        findings = attach(job, folder).partition("\n\n")[0]
        print(f"{name}:\n{findings}", file=sys.stderr)
        return time.perf_counter() - start if "slow_preparation" in findings else float("inf")


def ask(job, steps):
    print(steps, file=job.stdin, flush=True)


def answer(job):
    seconds, digest = job.stdout.readline().split()
    return float(seconds), digest


def compared(first, second):
    """Return the ratio of the twins' times, and whether their weights differ. They take short turns on one core."""
    ratios = []
    for _ in range(TURNS):
        turns = []
        for job in (first, second):
            ask(job, 10)
            turns.append(answer(job))
        ratios.append(turns[0][0] / turns[1][0])
    return statistics.median(ratios), turns[0][1] != turns[1][1]


def after_many_attaches():
    """Return the slowdown in percent, and whether the weights differ."""
    with (
        started("twin", stdout=subprocess.PIPE) as (visited, folder),
        started("twin", stdout=subprocess.PIPE) as (alone, _),
        ThreadPoolExecutor(1) as pool,
    ):
        before, _ = compared(visited, alone)  # Equal processes can differ by 3%, for as long as they run.
        turns = 0
        for _ in range(ATTACHES):
            visit = pool.submit(attach, visited, folder, "--seconds", "0.1")
            while not visit.done():  # The job must be at work for as long as the command takes.
                ask(visited, 10)
                answer(visited)
                turns += 1
            assert "ran no op" not in visit.result()
        for _ in range(turns):
            ask(alone, 10)
            answer(alone)
        after, weights_differ = compared(visited, alone)
        return 100 * (after / before - 1), weights_differ


if __name__ == "__main__":
    run_child(trainer, server, ranks, twin)
    subprocess.run([sys.executable, "-m", "opscope", "build"], check=True, capture_output=True)
    results = Results()
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    for job in (["trainer"], ["server"], ["ranks", *torchrun]):
        results.limit(f"{job[0]}: time to the planted cause", seconds_to_the_cause(*job), "s", at_most=15)
    if "--quick" not in sys.argv:
        slowdowns, differences = zip(*(after_many_attaches() for _ in range(PAIRS)), strict=True)
        print(
            "The slowdown of each pair, in percent:",
            *(f"{value:.2f}" for value in slowdowns),
            file=sys.stderr,
        )
        slowdown = statistics.median(slowdowns)
        differ = sum(differences)
        results.limit(f"slowdown after {ATTACHES} attaches", slowdown, "%", at_most=1)
        results.limit("jobs whose weights differ from their twin's", differ, "jobs", at_most=0)
    results.finish()
