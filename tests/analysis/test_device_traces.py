"""Imperfect traces of devices: the verdicts say only what a trace shows."""

import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope
from kineto_file import ALL_REDUCE, LOADER, KinetoFile, data_parallel
from opscope.analysis.account.collectives import is_collective
from opscope.cli import main
from support import samples


@pytest.fixture
def load(tmp_path):
    return lambda trace: opscope.load(trace.save(tmp_path / "trace.json"))


def causes(prof):
    return [finding.cause for finding in prof.explain()]


def idle_totals(prof):
    return {row["cause"]: row["cause_total_us"] for row in json.loads(prof.report("idle", "json"))}


def test_the_time_after_a_launch_is_queued_even_if_the_gap_began_before_it(load):
    trace = KinetoFile()
    for step in range(5):
        at = step * 10_000
        trace.step(step, at, 10_000)
        trace.kernel(at + 10, at + 20, 80)
        trace.kernel(at + 994, at + 9000, 1000)
    prof = load(trace)
    assert idle_totals(prof)["queued"] == pytest.approx(5 * 8000, abs=50)
    assert causes(prof) == []
    assert "It is idle for 89% (queued 80%" in str(prof.explain())
    assert "Totals of cuda:0: queued 40.0" in prof.report("idle", row_limit=1)


def test_a_wait_for_a_graph_without_kernels_is_not_recorded(load):
    trace = KinetoFile()
    for step in range(6):
        at = step * 10_000
        trace.step(step, at, 10_000)
        trace.kernel(at + 10, at + 20, 30)
        trace.call("cudaGraphLaunch", at + 100, 50)
        trace.call("cudaStreamSynchronize", at + 200, 9700, op="aten::item")
    prof = load(trace)
    assert causes(prof) == []
    assert idle_totals(prof)["not_recorded"] > 0.95 * 50_000
    assert prof.trace.info.gaps == ("Kernels are missing: for 6 of the launches, the profile has no kernel.",)


def test_the_mark_of_missing_kernels_survives_an_export_once(load, tmp_path):
    trace = KinetoFile()
    trace.kernel(10, 20, 5)
    trace.call("hipExtModuleLaunchKernel", 40, op="aten::mm")
    load(trace).export_chrome_trace(tmp_path / "again.json")
    assert len(opscope.load(tmp_path / "again.json").trace.info.gaps) == 1


def test_a_wait_behind_work_from_before_the_recording_is_no_host_sync(load):
    trace = KinetoFile()
    trace.label("step[EXTEND bs=2 toks=900]", 0, 51_000)
    ids = trace.call("hipMemcpyWithStream", 10, 50_000, op="aten::copy_")
    trace.work("Memcpy HtoD (Host -> Device)", 49_990, 5, category="gpu_memcpy", **ids)
    trace.kernel(50_100, 50_120, 40_000)
    explanation = load(trace).explain()
    assert list(explanation) == []
    assert explanation.stages[0].median_us == pytest.approx(40_130)
    assert "work from before the recording" in explanation.steps


@pytest.mark.parametrize("has_runtime_calls", [False, True])
def test_without_ops_nothing_is_said_about_python(load, has_runtime_calls):
    trace = KinetoFile()
    for at in range(0, 200_000, 10_000):
        ids = trace.call("cudaLaunchKernel", at) if has_runtime_calls else {"correlation": at + 1}
        trace.work("sm90_gemm", at + 10, 2000, **ids)
    prof = load(trace)
    assert causes(prof) == []
    totals = idle_totals(prof)
    assert max(totals, key=totals.get) == "not_recorded"


@pytest.mark.parametrize(
    ("start", "length"), [(22_000, 9_000_000), (-1_000_000_000, 100), (4_000_000_000, 100)], ids=str
)
def test_an_impossible_time_is_set_aside_and_counted(load, start, length):
    trace = KinetoFile()
    for step in range(6):
        at = step * 10_000
        trace.step(step, at, 10_000)
        trace.label(LOADER, at + 1, 5000)
        trace.kernel(at + 5010, *((start + 3020, length) if step == 2 else (at + 5020, 100)))
        for layer in range(4):
            trace.kernel(at + 5030 + layer * 20, at + 5200 + layer * 1200, 1200)
    prof = load(trace)
    assert causes(prof) == ["data_loading"]
    assert prof.devices()[0].busy_us == 5 * 100 + 6 * 4800
    assert prof.trace.info.end_ns - prof.trace.info.start_ns == 60_000_000
    assert prof.trace.info.gaps[0].startswith("The times of 1 of the kernels and copies are impossible.")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(1, 3000), max_size=4), min_size=1, max_size=6), st.integers(0, 9000))
def test_a_step_has_the_device_time_of_what_it_launched(tmp_path_factory, lengths, earlier):
    trace = KinetoFile()
    trace.work("earlier", 0, earlier + 1, correlation=5)
    trace.kernel(-50, earlier + 1, 1)
    free_at = earlier + 2
    for step, of_step in enumerate(lengths):
        trace.step(step, step * 1000, 1000)
        for number, length in enumerate(of_step):
            launched = step * 1000 + 10 + number * 20
            free_at = max(free_at, launched + 10)
            trace.kernel(launched, free_at, length)
            free_at += length
    prof = opscope.load(trace.save(tmp_path_factory.mktemp("steps") / "trace.json"))
    assert [step.device_busy_us for step in prof.steps()] == list(map(sum, lengths))
    assert not prof.trace.info.gaps


def test_each_device_of_one_process_has_its_own_account(load):
    trace = KinetoFile()
    for step in range(6):
        at = step * 10_000
        trace.step(step, at, 10_000)
        for device, length in enumerate((3000, 3000, 9500)):
            trace.kernel(at + 10 + device * 20, at + 200, length, device=device)
            trace.kernel(at + 100 + device * 20, at + 200 + length, 9790 - length, ALL_REDUCE, device=device)
    explanation = load(trace).explain()
    assert [(finding.cause, finding.where) for finding in explanation] == [("straggler", "cuda:2")]
    assert "cuda:0 is busy for 98% of the counted time (only communication 6" in explanation.steps


def test_a_device_that_waits_for_another_device_does_not_blame_the_host(load):
    trace = KinetoFile()
    for step in range(6):
        at = step * 10_000
        trace.step(step, at, 10_000)
        for device in (0, 1):
            trace.kernel(at + 10 + device * 20, at + 50 + device * 4950, 4950, device=device)
        trace.call("cudaStreamSynchronize", at + 100, 9870, op="aten::item")
    prof = load(trace)
    assert causes(prof) == []
    assert idle_totals(prof)["other_device"] > 24_000


def test_a_merged_file_has_the_verdict_of_its_ranks(tmp_path, capsys):
    for rank in range(3):
        job = data_parallel(rank, 3, lambda rank, step: 5000, lambda rank, step: 4000 * (rank == 1))
        job.save(tmp_path / f"job/rank{rank}.json")
    assert main(["report", str(tmp_path / "job"), "--trace", str(tmp_path / "merged.json")]) == 0
    found = []
    for name in ("job", "merged.json"):
        capsys.readouterr()
        assert main(["explain", str(tmp_path / name), "--format", "json"]) == 0
        findings = json.loads(capsys.readouterr().out)["findings"]
        found.append([(finding["cause"], finding["where"], finding["share"]) for finding in findings])
    assert found[0] == found[1] and found[0][0][:2] == ("straggler", "rank 1")
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    launches = sorted(event["args"]["correlation"] for event in events if event.get("cat") == "cuda_runtime")
    assert launches == sorted({event["id"] for event in events if event["ph"] == "s"})


def test_the_backward_pass_of_2021_is_known_by_its_names(load):
    trace = KinetoFile()
    for step in range(3):
        at = step * 1000
        trace.add("Operator", f"ProfilerStep#{step}", at, 1000)
        trace.add("Operator", "aten::linear", at + 10, 200)
        trace.add("Operator", "AddmmBackward", at + 300, 400, tid="77")
        trace.add("Operator", "torch::autograd::AccumulateGrad", at + 700, 100, tid="77")
    assert [(step.forward_us, step.backward_us) for step in load(trace).steps()] == [(200, 500)] * 3


def test_waits_and_copies_are_not_compute(load):
    trace = KinetoFile()
    names = [
        "pe_exe",
        "event_wait",
        "dma_request",
        "MEMORY_COPY_DEVICE_TO_HOST",
        "__amd_rocclr_fillBufferAligned",
    ]
    for number, name in enumerate(names):
        trace.work(name, number * 100, 100)
    (device,) = load(trace).devices()
    assert (device.compute_us, device.busy_us) == (100, 400)


@pytest.mark.parametrize(
    ("kernel", "operation"),
    [
        ("void vllm::cross_device_reduce_2stage<__half, 8>(vllm::RankData*)", "all_reduce"),
        ("void sglang::cross_device_reduce_1stage<__nv_bfloat16, 2>(sglang::RankData*)", "all_reduce"),
        ("_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE", "all_reduce"),
        ("void quickreduce::allreduce_prototype_twoshot<Codec>(half const*)", "all_reduce"),
        ("void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)", "all_to_all"),
        ("void dpsk::ep::internode::combine<false, 8>(int4*)", "all_to_all"),
        (
            "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>()",
            "all_reduce",
        ),
        ("oneccl_allgatherv_large<float>", "all_gather"),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "all_reduce"),
        ("void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float, 16, 8>()", "all_reduce"),
        ("ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)", "reduce_scatter"),
    ],
)
def test_a_collective_is_named_by_its_operation_and_size(load, kernel, operation):
    trace = KinetoFile()
    inputs = {"Input Dims": [[512, 1024]], "Input type": ["c10::BFloat16"]}
    trace.work(kernel, 20, 100, **trace.call("cudaLaunchKernel", 5, op="_C::op", **inputs))
    prof = load(trace)
    assert prof.devices()[0].communication_us == 100
    assert json.loads(prof.report("kernel", "json"))[0]["op"] == f"{operation} of 1.00 MB"


@pytest.mark.parametrize(
    "kernel",
    [
        "triton_poi_fused_add_all_reduce_wait_tensor_3",
        "void at::native::reduce_kernel<512, 1, BlockAllReduce<float> >(int)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "void flash::flash_fwd_mla_combine_kernel<float>(Params)",
        "void at::native::vectorized_gather_kernel<16, long>(char*)",
    ],
)
def test_kernels_that_only_sound_like_collectives(kernel):
    assert not is_collective(kernel)


def test_the_details_of_a_generic_nccl_kernel_name_it(load):
    details = {
        "Collective name": "_allgather_base",
        "In msg nelems": 256,
        "Out msg nelems": 1024,
        "dtype": "Float",
    }
    trace = KinetoFile()
    for step in range(4):
        at = step * 10_000
        trace.step(step, at, 10_000)
        trace.kernel(at + 10, at + 20, 4000)
        trace.kernel(at + 30, at + 4020, 5980, "ncclDevKernel_Generic(Args)", "record_param_comms", **details)
    (finding,) = load(trace).explain()
    assert (finding.cause, finding.where) == ("exposed_communication", "all_gather of 4.00 KB")


def test_several_small_causes_of_idleness_make_one_finding(load):
    trace = KinetoFile()
    for step in range(5):
        at = step * 100_000
        trace.step(step, at, 100_000)
        trace.add("cpu_op", "aten::sort", at + 5, 26_000)
        for layer in range(240):
            trace.kernel(at + 26_020 + layer * 100, at + 26_030 + layer * 100, 5)
        trace.kernel(at + 50_020, at + 50_030, 49_900)
    (finding,) = load(trace).explain()
    assert (finding.cause, finding.where) == ("idle_device", "aten::sort")
    assert "host_op 26%, launch_bound 22%" in finding.detail


@pytest.mark.parametrize(("frees", "advice"), [(40, "PYTORCH_NO_CUDA_MEMORY_CACHING"), (1, "empty_cache")])
def test_the_advice_on_the_allocator_fits_the_pattern_of_its_calls(load, frees, advice):
    trace = KinetoFile()
    for step in range(4):
        trace.step(step, step * 40_000, 40_000)
        for at in range(step * 40_000, (step + 1) * 40_000, 40_000 // frees):
            trace.kernel(at + 10, at + 20, 100)
            trace.call("hipFree", at + 30, 38_000 // frees)
    (finding,) = load(trace).explain()
    assert finding.cause == "allocator" and "hipFree" in finding.detail and advice in finding.advice


def test_step_numbers_beyond_64_bits_are_counted_from_zero(load):
    trace = KinetoFile()
    for step in range(3):
        trace.step(10**30 + step, step * 100, 100)
        trace.add("cpu_op", "aten::mm", step * 100 + 5, 50)
    assert [step.step for step in load(trace).steps()] == [0, 1, 2]


KNOWN_CAUSES = {
    "mi300-device-lags.json.gz": ["exposed_communication"],
    "mi300-no-allocator-cache.json.gz": ["allocator"],
    "rocm-ddp-collectives-only.json.gz": ["straggler"],
    "sglang-prefill.json.gz": [],
    "v100-resnet50-no-workers.json.gz": ["data_loading"],
}


@pytest.mark.parametrize("path", samples("known-answers/*.json.gz"))
def test_a_real_trace_gets_its_known_answer(path):
    prof = opscope.load(path)
    assert causes(prof) == KNOWN_CAUSES[path.name]
    if "v100" in path.name:
        assert prof.explain()[0].where == "resnet50_profiler_api.py(42): <module>"
    if "lags" in path.name:
        assert [round(step.device_busy_us) for step in prof.steps()] == [18_888, 18_901, 18_446]
    if "prefill" in path.name:
        assert [(step.stage, step.batch_size) for step in prof.steps()] == [("prefill", 15)]


@pytest.mark.parametrize("path", samples("known-answers/*4-ranks.tar.gz"))
def test_four_real_ranks_have_their_known_straggler(path, tmp_path, capsys):
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
    assert main(["explain", str(tmp_path), "--format", "json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert (findings[0]["cause"], findings[0]["where"]) == ("straggler", "rank 3")
    assert "exposed_communication" not in [finding["cause"] for finding in findings]


def test_a_large_copy_to_the_device(load):
    trace = KinetoFile()
    for step in range(4):
        at = step * 10_000
        trace.step(step, at, 10_000)
        ids = trace.call("cudaMemcpyAsync", at + 10, 5000, op="aten::to")
        trace.work("Memcpy HtoD (Pageable -> Device)", at + 20, 4990, category="gpu_memcpy", **ids)
        trace.kernel(at + 5030, at + 5040, 4900)
    (finding,) = load(trace).explain()
    assert finding.cause == "large_copy" and "pinned memory" in finding.advice
