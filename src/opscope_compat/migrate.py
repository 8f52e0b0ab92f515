"""`python -m opscope_compat.migrate`: starts the `opscope-migrate` command, which the shim does not import."""

import runpy

if __name__ == "__main__":
    runpy.run_module("opscope_migrate", run_name="__main__")
