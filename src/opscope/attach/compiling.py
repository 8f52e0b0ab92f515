"""Compiles parts of the recorder, as `python -m opscope.attach.compiling MODULE...` under the job's own Python."""

import sys
from concurrent.futures import ThreadPoolExecutor

from opscope.activity_profilers.native import build
from opscope.errors import BuildError


def main() -> None:
    parts = [part for part in (build.OBSERVER, build.SAMPLER, build.DEVICE_TRACER) if part.module in sys.argv]
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda part: build.build(build.cache_folder(), part), parts))
    except (BuildError, OSError) as error:
        sys.exit(str(error).partition("\n")[0])


if __name__ == "__main__":
    main()
