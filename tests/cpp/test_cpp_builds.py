"""Real compiles, links and runs against the installed torch."""

import ctypes
import gc
import json
import mmap
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import compat
import opscope
from codemods.cli import main
from opscope.activity_profilers.native.build import torch_compile_flags, torch_link_flags
from opscope.testing import check_activity_profiler
from opscope_compat.moves import SYMBOLS
from support import ROOT

OLD_STYLE = Path(__file__).with_name("old_style.cpp")
OURS = [f"-I{opscope.get_include()}"]
FORWARDING = [f"-I{compat.get_include()}", *OURS]


def compile_cpp(source, *flags, torch_flags=None):
    with_torch = [*torch_compile_flags(), *torch_link_flags()] if torch_flags is None else torch_flags
    return subprocess.run(
        ["c++", "-Wall", source, *map(str, flags), *with_torch], capture_output=True, text=True
    )


def build_and_run(source, tmp_path, *flags, **options):
    built = compile_cpp(source, "-o", tmp_path / "program", *flags, **options)
    assert built.returncode == 0, built.stderr
    output = subprocess.check_output([tmp_path / "program", tmp_path / "trace.json"], text=True)
    assert output == "aten::neg 3\nbytes 24\nbytes -24\ngetTime 1\n"
    assert [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())] == ["aten::exp"]
    return built.stderr


def test_an_old_program_fails_on_stock_headers_and_warns_on_ours(tmp_path):
    assert "profiler_utils.h" in compile_cpp(OLD_STYLE, "-fsyntax-only").stderr
    warnings = build_and_run(OLD_STYLE, tmp_path, *FORWARDING)
    assert "is deprecated: use c10::getTime" in warnings
    assert "use torch::autograd::profiler::TLSLegacyProfilerGuard" in warnings


@pytest.mark.slow
def test_migrated_it_needs_no_forwarding_header(tmp_path):
    copy = shutil.copy(OLD_STYLE, tmp_path)
    assert main([copy]) == 0
    assert build_and_run(copy, tmp_path) == ""


@pytest.mark.slow
def test_without_torchs_legacy_header(tmp_path):
    stock, copy = Path(torch.__file__).parent / "include", tmp_path / "include"
    subprocess.run(["cp", "-rs", stock, copy], check=True)
    (copy / "torch/csrc/autograd/profiler_legacy.h").unlink()
    flags = [flag.replace(str(stock), str(copy)) for flag in (*torch_compile_flags(), *torch_link_flags())]
    build_and_run(OLD_STYLE, tmp_path, *FORWARDING, torch_flags=flags)
    assert b"opscope10standalone" in (tmp_path / "program").read_bytes()


@pytest.mark.slow
def test_every_symbol_of_the_table_resolves_and_names_its_successor_beside_torch_h(tmp_path):
    arguments = {
        "registerCUDAMethods": "nullptr",
        "prepareCallstack": "{}",
        "callstackStr": "{}",
        "computeFlops": '"", {}',
    }
    arguments |= {"inputSizes": "call", "saveExtraArgs": "call", "addMetadataJson": '"", ""'}
    arguments |= {"record_function_enter": '""', "_call_end_callbacks_on_fut": "{}, {}"}
    restored = {name: move for name, move in SYMBOLS.items() if move.restorable}
    uses = [
        f"(void)sizeof({move.old});" if name[0].isupper() else f"{move.old}({arguments.get(name, '')});"
        for name, move in restored.items()
    ]
    source = tmp_path / "all.cpp"
    source.write_text(
        "#include <torch/torch.h>\nvoid use(at::RecordFunction& call) {\n"
        + "\n".join(uses)
        + "}\nint main() {}"
    )
    api = Path(torch.__file__).parent / "include/torch/csrc/api/include"
    built = compile_cpp(source, *FORWARDING, "-isystem", api, "-o", tmp_path / "all")
    assert built.returncode == 0, built.stderr
    assert [
        name for name, move in restored.items() if f"deprecated: use {move.torch}" not in built.stderr
    ] == []
    assert built.stderr.count("warning:") == len(restored)


@pytest.fixture(scope="module")
def page_faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "page_faults.so"
    source = ROOT / "examples/cpp_plugin/page_faults.cpp"
    built = compile_cpp(
        source, "-std=c++17", "-shared", "-fPIC", "-pthread", *OURS, "-o", library, torch_flags=[]
    )
    assert (built.returncode, built.stderr) == (0, "")
    return opscope.load_plugin(library)


def test_a_cpp_and_a_python_plugin_beside_the_ops(page_faults, profiler):
    def fill_new_pages():  # malloc might hand out pages that an earlier test has used.
        torch.ones(20_000_000)
        mmap.mmap(-1, 1 << 22).write(bytes(1 << 22))

    check_activity_profiler(page_faults, fill_new_pages)
    with (
        opscope.register_activity_profiler(page_faults),
        opscope.profile(activities=["cpu", "gc", "page_faults"]) as prof,
    ):
        fill_new_pages()
        gc.collect()
    assert {"aten::ones", "page faults", "gc: generation 2"} <= {row.key for row in prof.key_averages()}
    assert sum(event.args.get("faults", 0) for event in prof.events()) > 0


def test_c_plugins_that_fail(tmp_path):
    source = tmp_path / "plugin.c"
    source.write_text("""
        #include <opscope/profiler.h>
        static const char* configure(const opscope_config* config, void** session) { *session = "x"; return 0; }
        static const char* fail(void* session) { return "the device is busy"; }
        static const char* collect(void* session, opscope_emit emit) { return 0; }
        static void release(void* session) {}
        static const opscope_plugin plugin = {VERSION, "busy", 0, configure, fail, fail, collect, release};
        const opscope_plugin* opscope_plugin_entry(void) { return &plugin; }
    """)
    for version in (1, 99):
        subprocess.run(
            [
                "cc",
                "-shared",
                "-fPIC",
                f"-DVERSION={version}",
                *OURS,
                source,
                "-o",
                tmp_path / f"{version}.so",
            ],
            check=True,
        )
    with pytest.raises(opscope.ProfilerError, match="ABI version 99"):
        opscope.load_plugin(tmp_path / "99.so")
    registered = opscope.register_activity_profiler(opscope.load_plugin(tmp_path / "1.so"))
    with (
        registered,
        pytest.warns(opscope.ProfilerWarning, match="'busy' failed in start.*device is busy"),
        opscope.profile(),
    ):
        pass


def test_cpp_labels_under_every_profiler(tmp_path, monkeypatch):
    source = tmp_path / "labels.cpp"
    source.write_text("""
        #include <opscope/profiler.h>
        extern "C" void labelled(void (*inner)()) {
          OPSCOPE_LABEL("outer");
          OPSCOPE_LABEL(std::string("inner"));
          inner();
        }
    """)
    built = compile_cpp(source, "-shared", "-fPIC", *OURS, "-o", tmp_path / "labels.so")
    assert (built.returncode, built.stderr) == (0, "")
    labelled = ctypes.CDLL(str(tmp_path / "labels.so")).labelled
    op = ctypes.CFUNCTYPE(None)(lambda: (torch.empty(1), None)[1])
    labelled(op)
    for name, make in (
        ("native", opscope.profile),
        ("kineto", opscope.profile),
        ("native", torch.profiler.profile),
    ):
        monkeypatch.setenv("OPSCOPE_PROFILER", name)
        with make() as prof:
            labelled(op)
        pairs = [(event.name, event.cpu_parent and event.cpu_parent.name) for event in prof.events()]
        assert pairs == [("outer", None), ("inner", "outer"), ("aten::empty", "inner")]
