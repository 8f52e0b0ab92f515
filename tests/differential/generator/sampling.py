"""A list of distinct programs that depends only on a seed."""

import itertools

import hypothesis

from differential.generator.strategies import programs

# After ten examples Hypothesis turns to near copies of each, and a fixed count is better spent on fresh ones.
_BATCH = 10


def _batch(strategy, seed):
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_BATCH,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(program):
        drawn.append(program)

    collect()
    return drawn


def distinct_programs(count, seed, shim_is_oracle=False):
    strategy, found = programs(shim_is_oracle), {}
    for number in itertools.count():
        for program in _batch(strategy, f"{seed}/{number}"):
            found.setdefault(tuple(program.files.items()), program)
        if len(found) >= count:
            return list(found.values())[:count]
