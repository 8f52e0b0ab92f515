"""`python -m opscope_migrate`."""

from opscope_migrate import main

if __name__ == "__main__":
    raise SystemExit(main())
