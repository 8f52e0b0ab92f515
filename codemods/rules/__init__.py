"""The rules by name, each with an example. `--explain` and MIGRATION.md show these, and tests run them."""

from typing import NamedTuple


class Rule(NamedTuple):
    summary: str
    before: str
    after: str
    language: str = "python"


RULES = {
    "profile": Rule(
        "The old `profile` becomes `opscope.profile`, with its keywords and members. "
        "Where that is not provably equal, it is shimmed.",
        """\
import torch

with torch.autograd.profiler.profile(use_cuda=gpu) as prof:
    step()
print(len(prof.function_events))
""",
        """\
import opscope
import torch

with opscope.profile(activities=["cpu", "cuda"] if gpu else ["cpu"], state="cuda_events") as prof:
    step()
print(len(prof.events()))
""",
    ),
    "record-function": Rule(
        "Labels come from `torch.profiler`, or with `--fast-labels` from `opscope`.",
        "from torch.autograd.profiler import record_function\n",
        "from torch.profiler import record_function\n",
    ),
    "moved-name": Rule(
        "Other names go to their new homes, in imports, dotted names and `mock.patch` strings.",
        "from torch._C._autograd import DeviceType, ProfilerState\n",
        "from torch._C._autograd import DeviceType\nfrom torch._C._profiler import ProfilerState\n",
    ),
    "attribute": Rule(
        "`cuda_*` and other renamed attributes change where the object is proven to be the profiler's, "
        "in `getattr`, `hasattr` and `attrgetter` too.",
        """\
from torch.profiler import profile

with profile() as prof:
    step()
total = sum(row.self_cuda_time_total for row in prof.key_averages())
""",
        """\
from torch.profiler import profile

with profile() as prof:
    step()
total = sum(row.self_device_time_total for row in prof.key_averages())
""",
    ),
    "microseconds": Rule(
        "Kineto's `*_us()` methods now count nanoseconds, so the result is divided.",
        """\
import torch

longest = max(event.duration_us() for event in torch.autograd._disable_profiler().events())
""",
        """\
import torch

longest = max(event.duration_ns() // 1000 for event in torch.autograd._disable_profiler().events())
""",
    ),
    "arguments": Rule(
        "Arguments that other callees lost or reordered: `torch.profiler.profile`, `table`, "
        "`EventList`, `ProfilerConfig` and `_ExperimentalConfig`.",
        """\
import torch

prof = torch.profiler.profile(use_cuda=False)
""",
        """\
import torch

prof = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
""",
    ),
    "cpp-include": Rule(
        "The removed and the doomed C++ header become the supported one, which is included once.",
        "#include <torch/csrc/autograd/profiler_legacy.h>\n#include <torch/csrc/autograd/profiler_utils.h>\n",
        "#include <torch/csrc/autograd/profiler.h>\n",
        "cpp",
    ),
    "cpp-symbol": Rule(
        "C++ symbols go to their new homes, through namespace aliases and `using` too.",
        """\
#include <torch/torch.h>
namespace prof = torch::autograd::profiler;
auto started = prof::getTime();
""",
        """\
#include <c10/util/ApproximateClock.h>
#include <torch/torch.h>
namespace prof = torch::autograd::profiler;
auto started = c10::getTime();
""",
        "cpp",
    ),
}
