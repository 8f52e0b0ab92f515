"""The arguments of the old classes. `use_cuda=` warns from torch 2.4, and is gone in 2.14."""

import ast
from functools import partial

from codemods.editing.calls import Arguments, edit_call, truth_of
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.flow.values import Site
from codemods.names.references import LEGACY_PROFILE, PROFILE
from codemods.rewrites.fates import Fate, Fates
from codemods.source import keyword_value
from opscope_compat.moves import KEYWORDS, UTIL


def rewrite(plan: Plan, fates: Fates, spelling: Spelling) -> set[Site]:
    """Returns the sites whose arguments were repaired in place."""
    repaired, done = set(), set()
    for site, (fate, _) in fates.items():
        for call, source in fates.argument_lists(site).items():
            if call in done:  # its callee is one of several references
                continue
            done.add(call)
            if fate is Fate.OPSCOPE:
                edit_call(plan, source, call, partial(_for_opscope, call, int(call in site.partials)))
            elif fate is Fate.TORCH_PROFILER:
                activity = spelling.spell("torch.profiler.ProfilerActivity", source, call, site.reference)
                edit_call(plan, source, call, partial(_for_torch_profiler, call, activity))
            elif fate is Fate.IN_PLACE and (renames := _keyword_renames(site, call)):
                edit_call(plan, source, call, partial(_in_place, call, renames))
                repaired.add(site)
    return repaired


def _drop_if_literal(arguments: Arguments, call: ast.Call, *keywords: str) -> None:
    for keyword in keywords:
        if truth_of(keyword_value(call, keyword)) is not None:
            arguments.remove(arguments.position(keyword))


def set_activities(arguments: Arguments, cpu: str, cuda: str) -> None:
    """Without `activities`, the new profilers record every device, where the old one recorded the CPU."""
    at = arguments.position("use_cuda")
    if at is None:
        arguments.insert(sum(item.keyword is None for item in arguments.items), "activities", f"[{cpu}]")
    else:
        arguments.choose(at, "activities", f"[{cpu}, {cuda}]", f"[{cpu}]")


def _for_opscope(call: ast.Call, skipped: int, arguments: Arguments) -> None:
    set_activities(arguments, '"cpu"', '"cuda"')
    if len(call.args) > skipped:
        arguments.name(skipped, "enabled")
    kineto, at = truth_of(keyword_value(call, "use_kineto")), arguments.position("use_kineto")
    if at is not None and kineto is None:
        arguments.choose(at, "state", '"trace"', '"cuda_events"')
    elif not kineto and truth_of(keyword_value(call, "use_cuda")) is not False:
        arguments.insert((arguments.position("activities") or 0) + 1, "state", '"cuda_events"')
    _drop_if_literal(arguments, call, "use_kineto", "use_cpu", "with_modules")


def _for_torch_profiler(call: ast.Call, activity: str, arguments: Arguments) -> None:
    set_activities(arguments, f"{activity}.CPU", f"{activity}.CUDA")
    _drop_if_literal(arguments, call, "use_kineto", "use_cpu", "with_modules")


def _keyword_renames(site: Site, call: ast.Call) -> dict[str, str | None]:
    old = site.reference.old
    callee = old if old in (PROFILE, LEGACY_PROFILE) else f"{UTIL}.{old.rpartition('.')[2]}"
    moves = (KEYWORDS.get((callee, keyword.arg or "")) for keyword in call.keywords)
    return {
        move.old: move.torch
        for move in moves
        if move and (move.torch or truth_of(keyword_value(call, move.old)) is False)
    }


def _in_place(call: ast.Call, renames: dict[str, str | None], arguments: Arguments) -> None:
    for old, new in renames.items():
        at = arguments.position(old)
        if at is None or new is None or (new == "use_device" and truth_of(keyword_value(call, old)) is False):
            arguments.remove(at)
        elif new == "use_device":
            arguments.choose(at, new, '"cuda"', "None")
        else:
            arguments.name(at, new)
