"""The private names of Dynamo that the guard profiler uses."""

import sys
from collections.abc import Callable, Iterable, Iterator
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
        raise ProfilerError(
            f"profile_guards does not know the internals of torch {torch.__version__} ({error}). "
            "It needs torch 2.13 to 2.16."
        ) from error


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

    def _roots_of(self, code: CodeType) -> list[Any]:
        roots = (entry.guard_manager.root for entry in self._entries_of(code))
        return [root for root in roots if root is not None]  # an invalidated entry has none

    @contextmanager
    def frozen_cache(self) -> Iterator[None]:
        """Stop Dynamo from compiling, and from moving an entry to the front after a hit."""
        with ExitStack() as stack:
            stack.enter_context(self._set_stance("eager_on_recompile"))
            earlier = self._set_lru_cache(False)  # some versions of torch return None
            stack.callback(self._set_lru_cache, True if earlier is None else earlier)
            yield

    def watch(
        self, call: Callable[[], object], on_frame: Callable[[CodeType, list[Any], dict[str, Any]], None]
    ) -> None:
        """Run `call`. When a frame with cache entries starts, pass its code, guards and variables to `on_frame`."""
        failures: list[Exception] = []

        def hook(frame: FrameType, event: str, argument: object) -> None:
            if event != "call" or failures:
                return
            earlier = self._set_eval_frame(None)
            try:
                with known_internals():
                    code = self._original_code.get(frame.f_code) or frame.f_code
                    if roots := self._roots_of(code):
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
    """Return whether the manager reaches its children by iterating over a dict."""
    return hasattr(manager, "get_key_value_managers")


def children_of(manager: Any) -> list[Any]:
    """Return the child managers in the order in which they are checked."""
    children = list(manager.get_child_managers())
    if walks_a_dict(manager):
        for _, key_and_value in sorted(manager.get_key_value_managers().items()):
            children += [part for part in key_and_value if part is not None]
    return children


def own_guards(manager: Any) -> int:
    return len(manager.get_leaf_guards())


def final_guards(root: Any) -> int:
    """Return the number of guards that run after all sources, such as those on symbolic shapes."""
    return len(root.get_epilogue_lambda_guards())


def checks_aliasing(manager: Any) -> bool:
    """Return whether the manager adds its tensor to the table of seen tensors, which each check empties."""
    return any(type(guard).__name__ == "NO_TENSOR_ALIASING" for guard in manager.get_leaf_guards())


def skips_its_children(manager: Any) -> bool:
    """Return whether `use_recursive_dict_tags_for_guards` lets the module pass as a whole. A copy never does."""
    return bool(manager.is_tag_safe_root() and not manager.is_recursive_dict_tag_matching_disabled())


def takes_more_guards(manager: Any) -> bool:
    return not walks_a_dict(manager)


def add_guard(manager: Any, guard: Callable[[Any], bool]) -> None:
    """Add a guard that runs after the manager's own guards and before its children."""
    manager.add_lambda_guard(guard, ["opscope"], None)


def copy_of(root: Any, managers: Iterable[Any]) -> Any:
    """Copy the root with only these managers below it, in their present order."""
    kept = {root, *managers}
    return root.clone_manager(lambda manager: manager in kept)


def real_check(root: Any) -> Check:
    """Return the root's check. When a source fails it, Dynamo counts that and reorders the sources."""
    check: Check = root.check
    return check


def has_failed(manager: Any) -> bool:
    """Return whether a check has ever failed at or below the manager. The final guards do not count."""
    return bool(manager.fail_count())


def failure_of(root: Any, variables: dict[str, Any]) -> str | None:
    """Return the guard that fails, or None for a hit. Unlike the real check, this reorders nothing."""
    outcome = root.check_verbose(variables)
    if outcome.result:
        return None
    without_comments = (part.partition("  #")[0].strip() for part in outcome.verbose_code_parts)
    return "; ".join(without_comments)
