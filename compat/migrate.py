"""`python -m compat.migrate`."""

from codemods.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
