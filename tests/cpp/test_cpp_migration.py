import json

import pytest

from codemods.cli import main
from codemods.rules import RULES
from support import write

HEADER = "#include <torch/csrc/autograd/profiler.h>\n"
LEGACY = "#include <torch/csrc/autograd/profiler_legacy.h>"
OLD = "torch::autograd::profiler"


@pytest.fixture
def migrate(tmp_path, capsys):
    def run(code, name="a.cpp", **others):
        write(tmp_path, {name: code.encode("latin-1"), **others})
        main([str(tmp_path), "--format", "json"])
        statuses = {finding["status"] for finding in json.loads(capsys.readouterr().out)["findings"]}
        once = (tmp_path / name).read_bytes()
        main([str(tmp_path)])
        assert (tmp_path / name).read_bytes() == once
        return once.decode("latin-1"), statuses

    return run


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *((rule.before, rule.after) for rule in RULES.values() if rule.language == "cpp"),
        (f"{LEGACY} // why\n{HEADER}", f"// why\n{HEADER}"),
        (f"#ifdef A\n{HEADER}#endif\n{LEGACY}\n", f"#ifdef A\n{HEADER}#endif\n{HEADER}"),
        (
            '#include "torch/csrc/autograd/profiler_utils.h"\r\n// \xe9\r\n',
            '#include "torch/csrc/autograd/profiler.h"\r\n// \xe9\r\n',
        ),
        (f"\xef\xbb\xbf{LEGACY}\n", f"\xef\xbb\xbf{HEADER}"),
        (f"std::vector<::{OLD}::FileLineFunc> v;", "std::vector<::torch::profiler::impl::FileLineFunc> v;"),
        (
            f"using {OLD}::inputSizes;\nauto s = inputSizes(f);",
            "using torch::profiler::impl::inputSizes;\nauto s = inputSizes(f);",
        ),
        (
            "namespace torch { namespace autograd { profiler::Event* e; } }\nprofiler::Event* mine;",
            "namespace torch { namespace autograd { profiler::LegacyEvent* e; } }\nprofiler::Event* mine;",
        ),
        (
            f"void f() {{ using namespace {OLD}; computeFlops(a, b); }}\nvoid g() {{ computeFlops(a, b); }}",
            f"void f() {{ using namespace {OLD}; torch::profiler::impl::computeFlops(a, b); }}\n"
            "void g() { computeFlops(a, b); }",
        ),
        (
            f"__global__ void k() {{}}\nvoid f() {{ k<<<1, 2>>>(); {OLD}::TLSProfilerGuard g(c); }}",
            f"__global__ void k() {{}}\nvoid f() {{ k<<<1, 2>>>(); {OLD}::TLSLegacyProfilerGuard g(c); }}",
        ),
    ],
)
def test_rewritten(before, after, migrate):
    assert migrate(before, "a.cu") == (after, {"rewritten"})


@pytest.mark.parametrize(
    ("code", "statuses"),
    [
        (f'// {OLD}::getTime\nauto s = "{OLD}::getTime"; auto r = R"(\n{LEGACY}\n)";', set()),
        (
            f"using namespace {OLD};\nint getTime();\nint t = getTime() + clock.getTime() + mine::getTime();",
            set(),
        ),
        (f"#if TORCH_VERSION_MAJOR < 2\nauto t = {OLD}::getTime();\n#endif\n", {"kept"}),
        (f"{LEGACY}  // opscope: ignore\n", {"kept"}),
        (f"#define NOW {OLD}::getTime()\n", {"manual"}),
        (f"struct Mine : {OLD}::CUDAStubs {{}};", {"manual"}),
        (f"long f({OLD}::KinetoEvent& e) {{ return e.durationUs(); }}", {"manual"}),
    ],
)
def test_left_alone(code, statuses, migrate):
    assert migrate(code) == (code, statuses)


def test_a_using_in_a_header_makes_a_name_unprovable(migrate):
    code = '#include "common.h"\nauto t = getTime();\n'
    assert migrate(code, **{"common.h": f"using namespace {OLD};"}) == (code, {"manual"})
