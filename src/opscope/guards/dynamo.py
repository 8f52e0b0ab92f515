"""Every private name of Dynamo's that the guard profiler uses."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any

import torch

from opscope.errors import ProfilerError

Check = Callable[[dict[str, Any]], bool]


@contextmanager
def known_internals() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        message = (
            f"profile_guards does not know the internals of torch {torch.__version__} (it needs 2.13 to 2.16)"
        )
        raise ProfilerError(f"{message}: {error}") from error


class Dynamo:
    def __init__(self) -> None:
        with known_internals():
            from torch._C._dynamo import eval_frame, guards
            from torch._dynamo.utils import orig_code_map

            self._entries_of = eval_frame._debug_get_cache_entry_list
            self._set_eval_frame = eval_frame.set_eval_frame
            self._set_lru_cache = eval_frame._set_lru_cache
            self._set_stance = torch.compiler.set_stance
            self._original_code = orig_code_map
            self.empty_check: Check = guards.RootGuardManager().check

    @contextmanager
    def frozen_cache(self) -> Iterator[None]:
        """Nothing is compiled, and no hit moves its entry to the front."""
        with ExitStack() as stack:
            stack.enter_context(self._set_stance("eager_on_recompile"))
            stack.callback(self._set_lru_cache, self._set_lru_cache(False) is not False)
            yield

    def watch(
        self, call: Callable[[], object], on_frame: Callable[[CodeType, list[Any], dict[str, Any]], None]
    ) -> None:
        """Make the call, and as each frame with cache entries begins, pass on its code, guards and variables."""
        failures: list[Exception] = []

        def hook(frame: FrameType, event: str, argument: object) -> None:
            if event != "call" or failures:
                return
            earlier = self._set_eval_frame(None)
            try:
                with known_internals():
                    code = self._original_code.get(frame.f_code) or frame.f_code
                    if roots := [
                        entry.guard_manager.root
                        for entry in self._entries_of(code)
                        if entry.guard_manager.root
                    ]:
                        on_frame(code, roots, dict(frame.f_locals))  # with the closure's variables
            except Exception as error:
                failures.append(error)  # raised here, it would surface in the user's code
            finally:
                self._set_eval_frame(earlier)

        other_hook = sys.getprofile()
        sys.setprofile(hook)
        try:
            call()
        finally:
            sys.setprofile(other_hook)
        if failures:
            raise failures[0]


def source_of(manager: Any) -> str:
    return str(manager.get_source())


def walks_a_dict(manager: Any) -> bool:
    """Whether it reaches a child by iterating from the dict's start, in order of `children_of`."""
    return hasattr(manager, "get_key_value_managers")


def children_of(manager: Any) -> list[Any]:
    by_position = manager.get_key_value_managers() if walks_a_dict(manager) else {}
    pairs = (by_position[position] for position in sorted(by_position))
    return [*manager.get_child_managers(), *(part for pair in pairs for part in pair if part is not None)]


def own_guards(manager: Any) -> int:
    return len(manager.get_leaf_guards())


def checks_a_tensor(manager: Any) -> bool:
    return any(type(guard).__name__ == "TENSOR_MATCH" for guard in manager.get_leaf_guards())


def check_of(root: Any, sources: set[str] | None = None) -> Check:
    """A copy's check, of only the given sources. A failing check would reorder the original."""
    kept = None if sources is None else {source_of(root), *sources}
    check: Check = root.clone_manager(lambda manager: kept is None or manager.get_source() in kept).check
    return check


def failure_of(root: Any, variables: dict[str, Any]) -> str | None:
    """The guard that fails, or None for a hit."""
    outcome = root.check_verbose(variables)
    return (
        None
        if outcome.result
        else "; ".join(part.partition("  #")[0].strip() for part in outcome.verbose_code_parts)
    )
