"""The native recorder, when one of its own allocations fails."""

import subprocess
import sys

import pytest

from support import run_code

FAILING_NEW = r"""
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <new>

extern "C" {
int allocations_left = 0;
}

void* operator new(size_t bytes) {
  Dl_info caller;
  if (allocations_left > 0 && dladdr(__builtin_return_address(0), &caller) &&
      dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "PyInit_opscope_native") &&
      --allocations_left == 0) {
    throw std::bad_alloc();
  }
  return std::malloc(bytes ? bytes : 1);
}
"""
EACH_IN_TURN = """
    import ctypes, itertools, warnings, torch, opscope
    warnings.simplefilter("ignore")
    left = ctypes.c_int.in_dll(ctypes.CDLL(None), "allocations_left")
    weight = torch.ones(2, 2)
    for failing in itertools.count(1):
        with opscope.profile(with_lines=True, {options}) as prof:
            left.value = failing
            for _ in range(40):
                weight.mm(weight)
            has_failed = not left.value
            left.value = 0
        info, spans = prof.trace.info, prof.trace.spans
        assert ((info.start_ns <= spans.start) & (spans.start <= spans.end)).all(), failing
        assert bool(info.gaps) == has_failed, failing
        if not has_failed:
            break
    print(failing)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
@pytest.mark.parametrize("options", ["", "record_shapes=True, with_stack=True, profile_memory=True"])
def test_the_events_so_far_have_true_times_and_the_profile_says_that_it_stopped(options, tmp_path, native):
    library = tmp_path / "failing.so"
    compiler = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library, "-ldl"]
    subprocess.run(compiler, input=FAILING_NEW, text=True, check=True)
    assert int(run_code(EACH_IN_TURN.format(options=options), LD_PRELOAD=library).stdout) > 5
