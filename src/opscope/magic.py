"""The cell magic `%%opscope`, which `%load_ext opscope` adds to IPython."""

import ast
import html
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from opscope.recording.profiler import profile
from opscope.results.page import page_of

_HEIGHT_IN_PIXELS = 720


def _framed(page: str) -> str:
    """A frame of its own keeps the page's style, scripts and ids apart from the notebook and from other reports."""
    style = f"width:100%;height:{_HEIGHT_IN_PIXELS}px;border:0"
    settings = f'title="opscope report" sandbox="allow-scripts" style="{style}"'
    return f'<iframe {settings} srcdoc="{html.escape(page)}"></iframe>'


@magics_class
class OpscopeMagics(Magics):
    @no_var_expand
    @magic_arguments()
    @argument("name", nargs="?", help="Keep the profile in a variable of this name.")
    @argument("--all", action="store_true", help="Also record shapes, memory, stacks and FLOPs.")
    @argument("--no-source", action="store_true", help="Leave the lines of source code out of the report.")
    @cell_magic
    def opscope(self, line: str, cell: str) -> Any:
        """Profile the cell, and show the report under it."""
        arguments = parse_argstring(self.opscope, line)
        shell: Any = self.shell
        source = "\n" + shell.transform_cell(cell)  # The magic's own line is line 1.
        if arguments.name and not arguments.name.isidentifier():
            raise UsageError(f"{arguments.name!r} is not the name of a variable.")
        if shell.should_run_async(cell, transformed_cell=source):
            raise UsageError("A cell with await cannot be profiled. Use `with opscope.profile():` in it.")
        file = shell.compile.cache(source, shell.displayhook.prompt_count)
        statements = shell.transform_ast(shell.compile.ast_parse(source, file))
        last = (
            statements.body.pop() if statements.body and isinstance(statements.body[-1], ast.Expr) else None
        )
        codes = [shell.compile(statements, file, "exec")]
        codes += [shell.compile(ast.Expression(last.value), file, "eval")] if last else []
        options = dict.fromkeys(
            ("record_shapes", "profile_memory", "with_stack", "with_flops"), arguments.all
        )
        prof = profile(with_lines=True, all_threads=True, **options)
        prof.start()
        try:
            for code in codes:
                value = eval(code, shell.user_global_ns, shell.user_ns)
        finally:  # A cell that fails or is interrupted gets its report too.
            prof.stop()
            if arguments.name:
                shell.user_ns[arguments.name] = prof
            page = page_of(prof.trace, with_source=not arguments.no_source).as_text("This cell")
            display({"text/html": _framed(page), "text/plain": str(prof.explain())}, raw=True)
        return None if shell.displayhook.semicolon_at_end_of_expression(source) else value
