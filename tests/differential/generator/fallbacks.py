"""Reads that already work on both old and new torch, and must go on doing so."""

from differential.generator.profilers import ALL, AUTOGRAD, MODERN
from differential.generator.reads import STORED_ON_ROWS, TEXTS, Read

OF_AN_ITEM = {
    "new or old": Read('print(float(getattr($it, "$new", None) or getattr($it, "$old", 0)))'),
    # A text is true even without a GPU, so here it shows which side answered.
    "new or old text": Read('print(getattr($it, "$new", None) or $it.$old)', TEXTS),
    "old or new text": Read('print(getattr($it, "$old", "") or getattr($it, "$new", "missing"))', TEXTS),
    "old as the default": Read('print(float(getattr($it, "$new", getattr($it, "$old", -1))))'),
    "new as the default": Read('print(float(getattr($it, "$old", getattr($it, "$new", -1))))'),
    "is None": Read("""
        amount = getattr($it, "$new", None)
        if amount is None:
            amount = $it.$old
        print(float(amount))
    """),
    "has the new": Read('print(float($it.$new if hasattr($it, "$new") else $it.$old))'),
    "has the old": Read('print(float($it.$old if hasattr($it, "$old") else $it.$new))'),
    "flag": Read('renamed = hasattr($it, "$new")\nprint(float($it.$new if renamed else $it.$old))'),
    "chosen name": Read(
        'chosen = "$new" if hasattr($it, "$new") else "$old"\nprint(float(getattr($it, chosen)))'
    ),
    "early return": Read("""
        def device_amount(thing):
            if hasattr(thing, "$new"):
                return thing.$new
            return thing.$old
        print(float(device_amount($it)))
    """),
    "try the new": Read(
        "try:\n    print(float($it.$new))\nexcept AttributeError:\n    print(float($it.$old))"
    ),
    "try the old": Read("try:\n    print(float($it.$old))\nexcept Exception:\n    print(float($it.$new))"),
    "suppress": Read("""
        amount = -1
        with contextlib.suppress(AttributeError):
            amount = $it.$old
        with contextlib.suppress(AttributeError):
            amount = $it.$new
        print(float(amount))
    """),
    "loop over both names": Read("""
        for candidate in ("$new", "$old"):
            if hasattr($it, candidate):
                print(float(getattr($it, candidate)))
                break
    """),
    "first of both names": Read(
        'print(float(next(getattr($it, name) for name in ["$old", "$new"] if hasattr($it, name))))'
    ),
    "larger of both": Read('print(float(max(getattr($it, "$old", -1), getattr($it, "$new", -1))))'),
    "version tuple": Read("print(float($it.$new if TORCH_VERSION >= (2, 4) else $it.$old))"),
    "version text": Read("""
        if torch.__version__.startswith("1."):
            print(float($it.$old))
        else:
            print(float($it.$new))
    """),
    "version in the name": Read("""
        word = "device" if TORCH_VERSION >= (2, 4) else "cuda"
        print(float(getattr($it, f"self_{word}_time_total")))
    """),
}

OF_A_ROW = {
    "both in vars": Read('print(float(vars($it).get("$new", vars($it).get("$old", -1))))', STORED_ON_ROWS),
    # Every real torch has one of the two names, and the shim has both.
    "sum of both": Read(
        'print(float(getattr($it, "$old", 1) + getattr($it, "$new", 1)))', STORED_ON_ROWS, shim_differs_on=ALL
    ),
}

OF_A_PROFILER = {
    "either list of events": Read("""
        recorded = $it.function_events if hasattr($it, "function_events") else $it.events()
        print(sum(one.name == "aten::mm" for one in recorded))
    """),
    "either sort key": Read(
        """
        order = "$new" if TORCH_VERSION >= (2, 4) else "$old"
        print($it.key_averages().table(sort_by=order), file=io.StringIO())
    """,
        STORED_ON_ROWS,
    ),
    "either Kineto unit": Read(
        """
        raw = $kineto.events()[0]
        began = raw.start_ns() / 1000 if hasattr(raw, "start_ns") else raw.start_us()
        print(1e15 < began < 1e16)
        """,
        profilers=(AUTOGRAD, MODERN),
    ),
}
