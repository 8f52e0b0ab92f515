"""`python -m compat.run`."""

from opscope_compat.run import main

if __name__ == "__main__":
    raise SystemExit(main())
