"""Import forms, scopes and strings."""

import pytest
from packaging.version import Version

from codemods.rules import RULES

CPU = 'activities=["cpu"]'
CASES = {
    "aliased name": (
        "from torch.autograd.profiler import profile as p  # noqa\np()\n",
        f"from opscope import profile as p  # noqa\np({CPU})\n",
    ),
    "aliased torch": (
        "import torch as th\nth.autograd.profiler.record_function('a')\n",
        "import torch as th\nth.profiler.record_function('a')\n",
    ),
    "autograd, left unused": (
        "from torch import autograd, nn\nautograd.profiler.profile()\n",
        f"import opscope\nfrom torch import nn\nopscope.profile({CPU})\n",
    ),
    "dotted import": (
        "import torch\nimport torch.autograd.profiler\ntorch.autograd.profiler.record_function('a')\n",
        "import torch\ntorch.profiler.record_function('a')\n",
    ),
    "dotted import that binds torch": (
        "import torch.autograd.profiler\ntorch.autograd.profiler.record_function(torch.__name__)\n",
        "import torch\ntorch.profiler.record_function(torch.__name__)\n",
    ),
    "assigned alias": (
        "import torch\nP = torch.autograd.profiler\nP.record_function('a')\n",
        "import torch\nP = torch.profiler\nP.record_function('a')\n",
    ),
    "importlib": (
        "import importlib\nP = importlib.import_module('torch.autograd.profiler')\nP.profile()\n",
        f"import importlib\nP = importlib.import_module('opscope')\nP.profile({CPU})\n",
    ),
    "star": (
        "from torch.autograd.profiler import *\nprofile(), record_function('a'), DeviceType\n",
        "from torch.autograd.profiler import DeviceType\nfrom opscope import profile\n"
        f"from torch.profiler import record_function\nprofile({CPU}), record_function('a'), DeviceType\n",
    ),
    "local, on one line": (
        "def f():\n    import os; from torch.autograd import profiler; profiler.profile()\n",
        f"def f():\n    import os; import opscope; opscope.profile({CPU})\n",
    ),
    "guarded, with a quoted annotation": (
        "if TYPE_CHECKING:\n\timport torch\ndef f(p: 'list[torch.autograd.profiler.profile]'): ...\n",
        "if TYPE_CHECKING:\n\timport opscope\n\timport torch\ndef f(p: 'list[opscope.profile]'): ...\n",
    ),
    "optional dependency": (
        "try:\n    from torch.autograd.profiler import record_function\nexcept ImportError:\n"
        "    record_function = print\nrecord_function('a')\n",
        "try:\n    from torch.profiler import record_function\nexcept ImportError:\n"
        "    record_function = print\nrecord_function('a')\n",
    ),
    "a taken name": (
        "import torch\ndef f(opscope):\n    torch.autograd.profiler.profile()\n",
        f"import opscope as opscope_\nimport torch\ndef f(opscope):\n    opscope_.profile({CPU})\n",
    ),
    "an existing import": (
        "import opscope\nimport torch\ntorch.autograd.profiler.profile()\n",
        f"import opscope\nimport torch\nopscope.profile({CPU})\n",
    ),
    "comments in an import": (
        "from torch.autograd.profiler import (\n    emit_nvtx,  # stays\n    record_function,  # labels\n)\n",
        "# labels\nfrom torch.autograd.profiler import (\n    emit_nvtx,  # stays\n)\n"
        "from torch.profiler import record_function\n",
    ),
    "patch.object and getattr": (
        "from torch.autograd import profiler as P\nmock.patch.object(P, 'record_function')\ngetattr(P, 'kineto_step')\n",
        "from torch import profiler as P\nfrom torch import autograd\n"
        "mock.patch.object(P, 'record_function')\ngetattr(autograd, '_kineto_step')\n",
    ),
    "partial": (
        "import functools, torch\nmake = functools.partial(torch.autograd.profiler.profile, use_cuda=False)\n"
        "make(record_shapes=True)\n",
        f"import opscope\nimport functools, torch\nmake = functools.partial(opscope.profile, {CPU})\n"
        "make(record_shapes=True)\n",
    ),
    "isinstance": (
        "from torch.autograd.profiler import profile\nassert isinstance(profile(), profile)\n",
        f"from opscope import profile\nassert isinstance(profile({CPU}), profile)\n",
    ),
}


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
def test_import_forms(before, after, migrate):
    assert migrate(before).code == after


@pytest.mark.parametrize("rule", [name for name, rule in RULES.items() if rule.language == "python"])
def test_each_rules_example_is_true(rule, migrate):
    outcome = migrate(RULES[rule].before)
    assert outcome.code == RULES[rule].after
    assert rule in {finding.rule for finding in outcome.findings}


@pytest.mark.parametrize(
    "code",
    [
        '"""Uses torch.autograd.profiler.profile."""\n# torch.autograd.profiler.profile(use_cuda=True)\n',
        "import torch\ndef f(torch):\n    torch.autograd.profiler.profile()\n",
        "from mine.autograd import profiler  # not torch\nprofiler.profile(use_cuda=True)\n",
        "from torch.profiler import profile\nprofile().key_averages().table(sort_by='cuda_time_total')\n",
        "import torch.profiler\ndef train(args, use_cuda):\n    return Trainer(use_cuda=args.use_cuda)\n",
    ],
)
def test_look_alikes_get_no_finding(code, migrate):
    assert migrate(code) == ({"main.py": code}, [])


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    from torch.profiler import profile\nexcept ImportError:\n    from torch.autograd.profiler import profile\nprofile()\n",
        "try:\n    from torch._C._autograd import ProfilerState\nexcept ImportError:\n    from torch._C._profiler import ProfilerState\n",
        "import torch\nif torch.__version__ < '1.8':\n    torch.autograd.profiler.profile(use_cuda=True)\n",
        "import torch\nNEW = parse(torch.__version__) >= parse('2.4')\ndef f(e):\n    return e.device_time if NEW else e.cuda_time\n",
        "def f(e):\n    if hasattr(e, 'device_time_total'):\n        return e.device_time_total\n    return e.cuda_time_total\n",
        "def f(e):\n    try:\n        return e.cuda_time_total\n    except AttributeError:\n        return e.device_time_total\n",
        "def f(e):\n    return getattr(e, 'device_time_total', getattr(e, 'cuda_time_total', 0))\n",
        "import torch\ntorch.autograd.profiler.profile(use_cuda=True)  # opscope: ignore\n",
        "from torch.autograd.profiler import record_function  # opscope: ignore[record-function]\nrecord_function('a')\n",
        "import torch\ntorch.autograd.profiler.emit_nvtx()\n",
    ],
)
def test_kept_on_purpose(code, migrate):
    outcome = migrate(code)
    assert (outcome.code, outcome.statuses) == (code, {"kept"})


def test_a_fallback_that_runs_today_is_migrated(migrate):
    assert (
        "opscope.profile"
        in migrate(
            "import torch\nif torch.__version__ >= '1.8':\n    torch.autograd.profiler.profile()\n"
        ).code
    )


@pytest.mark.parametrize(
    "code",
    [
        "import torch.utils.bottleneck\n",
        "from torch.profiler._pattern_matcher import report_all_anti_patterns\n",
        "import torch\nTARGET = 'torch.autograd.profiler.profile'\n",
        "import torch\ntorch.profiler.profile(activities=chosen, use_cuda=True)\n",
        "import torch\noptions = {'use_cuda': True}\ntorch.profiler.profile(**options)\n",
    ],
)
def test_left_for_a_person(code, migrate):
    outcome = migrate(code)
    assert (outcome.code, outcome.statuses) == (code, {"manual"})


def test_re_exports_across_files(migrate):
    outcome = migrate(
        {
            "pkg/__init__.py": "from .tools import *\n",
            "pkg/tools.py": "from torch.autograd.profiler import profile, record_function\n",
            "main.py": "import pkg\nwith pkg.profile(use_cuda=False) as p:\n    pass\nprint(p)\n",
        }
    )
    assert (
        outcome.files["pkg/tools.py"]
        == "from opscope import profile\nfrom torch.profiler import record_function\n"
    )
    assert f"pkg.profile({CPU})" in outcome.code


def test_each_profiler_of_a_file_has_its_own_fate(migrate):
    outcome = migrate("from torch.autograd.profiler import profile\nprofile(**options)\nprofile()\n")
    expected = f"import opscope\nfrom opscope_compat.autograd.profiler import profile\nprofile(**options)\nopscope.profile({CPU})\n"
    assert outcome.code == expected


def test_a_mock_and_its_assertion_follow_the_code(migrate):
    outcome = migrate("""
        from unittest import mock
        import torch

        @mock.patch("torch.autograd.profiler.profile")
        @mock.patch("os.getcwd")
        def test_it(getcwd, made):
            torch.autograd.profiler.profile(use_cuda=False)
            made.assert_called_once_with(use_cuda=False)
            getcwd.assert_called_once_with(use_cuda=False)
    """)
    assert '@mock.patch("opscope.profile")' in outcome.code
    assert (
        f"made.assert_called_once_with({CPU})\n    getcwd.assert_called_once_with(use_cuda=False)"
        in outcome.code
    )


def test_fast_labels(migrate):
    code = "import torch\nwith torch.autograd.profiler.record_function('a'):\n    pass\n"
    assert "with opscope.record_function('a')" in migrate(code, fast_labels=True).code
    subclass = "import torch\nclass Mine(torch.autograd.profiler.record_function): ...\n"
    assert "(torch.profiler.record_function)" in migrate(subclass, fast_labels=True).code


def test_output_runs_on_the_oldest_supported_torch(migrate):
    code = "import torch\nwith torch.autograd.profiler.profile(use_cuda=gpu) as p:\n    p.total_average().cuda_time\n"
    outcome = migrate(code + "torch.autograd.profiler.record_function('a')\n", min_torch=Version("1.10"))
    assert outcome.code == code + "torch.profiler.record_function('a')\n"
    assert all("--min-torch 2.4" in one.message for one in outcome.findings if one.line < 4)
    assert outcome.statuses == {"manual", "rewritten"}
