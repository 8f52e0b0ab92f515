"""The ways from a profiler to the code that reads it."""

# Each takes $value, has it again as $bound, and goes on with $rest.
ROUTES = {
    "variable": "$bound = $value\n$rest",
    "annotated variable": "$bound: typing.Any = $value\n$rest",
    "walrus": "if ($bound := $value) is not None:\n    $rest",
    "conditional": "$bound = $value if args.profile else None\n$rest",
    "tuple": 'title, $bound = "run", $value\n$rest',
    "starred": "$bound, *others = [$value, $value]\n$rest",
    "list": "history = []\nhistory.append($value)\n$bound = history[-1]\n$rest",
    "dictionary": 'results = {"name": "run", "data": $value}\n$bound = results["data"]\n$rest',
    "dictionary items": "by_rank = {0: $value}\nfor rank, $bound in by_rank.items():\n    $rest",
    "setdefault": 'cache = {}\ncache.setdefault("run", $value)\n$bound = cache.get("run")\n$rest',
    "defaultdict": """
        groups = collections.defaultdict(list)
        groups["train"].append($value)
        for $bound in groups["train"]:
            $rest
    """,
    "deque": "recent = collections.deque([$value], maxlen=2)\n$bound = recent.pop()\n$rest",
    "queue": "pending = queue.Queue()\npending.put($value)\n$bound = pending.get()\n$rest",
    "zip": 'for index, (phase, $bound) in enumerate(zip(["train"], [$value])):\n    $rest',
    "chain": "for $bound in itertools.chain([], [$value]):\n    $rest",
    "namespace": "state = types.SimpleNamespace(last=$value)\n$bound = state.last\n$rest",
    "namedtuple": """
        Sample = collections.namedtuple("Sample", "step payload")
        --- top
        $bound = Sample(1, $value).payload
        $rest
    """,
    "dataclass": """
        @dataclasses.dataclass
        class Outcome:
            loss: float
            recorded: object = None
        --- top
        outcome = Outcome(0.5, recorded=$value)
        $bound = outcome.recorded
        $rest
    """,
    "property": """
        class Holder:
            def __init__(self, held):
                self._held = held

            @property
            def held(self):
                return self._held
        --- top
        $bound = Holder($value).held
        $rest
    """,
    "inherited method": """
        class Base:
            def __init__(self, source):
                self.source = source

        class Printer(Base):
            def show(self):
                $bound = self.source
                $rest
        --- top
        Printer($value).show()
    """,
    "class attribute": """
        class Registry:
            current = None
        --- top
        Registry.current = $value
        $bound = Registry.current
        $rest
    """,
    "setattr": """
        class Bag:
            pass
        --- top
        bag = Bag()
        setattr(bag, "content", $value)
        $bound = getattr(bag, "content")
        $rest
    """,
    "global": """
        LAST = None

        def remember(latest):
            global LAST
            LAST = latest
        --- top
        remember($value)
        $bound = LAST
        $rest
    """,
    "function": "def summarize($bound):\n    $rest\n--- top\nsummarize($value)",
    "keyword argument": "def _log(*, $bound=None):\n    $rest\n--- top\n_log($bound=$value)",
    "varargs": "def _each(*things):\n    for $bound in things:\n        $rest\n--- top\n_each($value)",
    "bound by partial": "def _emit(tag, $bound):\n    $rest\n--- top\nfunctools.partial(_emit, 'run')($value)",
    "map": "def _visit($bound):\n    $rest\n--- top\nlist(map(_visit, [$value]))",
    "list of hooks": "def _hook($bound):\n    $rest\n\nHOOKS = [_hook]\n--- top\nfor hook in HOOKS:\n    hook($value)",
    "decorated function": """
        def logged(function):
            @functools.wraps(function)
            def wrapper(*positional, **named):
                return function(*positional, **named)
            return wrapper

        @logged
        def _describe($bound):
            $rest
        --- top
        _describe($value)
    """,
    "closure": "def later():\n    $bound = $value\n    $rest\nlater()",
    "lambda": "fetch = lambda: $value\n$bound = fetch()\n$rest",
    "generator": "def once(thing):\n    yield thing\n--- top\nfor $bound in once($value):\n    $rest",
    "function in another file": """
        def report($bound):
            $rest
        --- reporting.py
        from reporting import report
        report($value)
    """,
    "global in another file": """
        SAVED = {}
        --- store.py
        import store
        store.SAVED["run"] = $value
        $bound = store.SAVED["run"]
        $rest
    """,
    "another package": "$bound = elsewhere.identity($value)\n$rest",
}
ROUTES_TO_OTHER_FILES = ("function in another file", "global in another file")

# A profiler cannot be copied.
COPIES = {
    "copy": "$bound = copy.copy($value)\n$rest",
    "deepcopy": "$bound = copy.deepcopy($value)\n$rest",
    "pickle": "$bound = pickle.loads(pickle.dumps($value))\n$rest",
}

# Each binds $item to some of $items, which are named by $key.
SELECTIONS = {
    "loop": "for $item in $items:\n    if $item.$key in OPS:\n        $rest",
    "comprehension": '$item = [one for one in $items if one.$key == "aten::mm"][0]\n$rest',
    "next": '$item = next(one for one in $items if one.$key == "aten::add")\n$rest',
    "filter": "for $item in filter(lambda one: one.$key in OPS, $items):\n    $rest",
    "lookup": 'by_name = {one.$key: one for one in $items}\n$item = by_name["aten::mm"]\n$rest',
    "max": '$item = max($items, key=lambda one: one.$key == "aten::mm")\n$rest',
    "index": """
        for position in range(len($items)):
            $item = $items[position]
            if $item.$key not in OPS:
                continue
            $rest
    """,
}
