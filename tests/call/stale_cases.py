"""The manual's table of what a function can read or find out, row by row.

Each case is a module's source, an expression, and changes to that module. The expression is
evaluated in `f(x, a, b)`, where `a` and `b` are the module's `A` and `B`. After each change the
fused function must agree with the plain one, whose result must have changed.
"""

import textwrap

PRELUDE = """
import abc, collections, copy, dataclasses, datetime, decimal, enum, functools, importlib, inspect
import itertools, math, numbers, operator, os, pathlib, sys, types, typing
from collections.abc import Hashable, Iterable, Mapping, Sized
import numpy as np
import weavepy as wp
A = B = None
G = 2
def one(x): return x
def two(x): return 2 * x
def times(k): return lambda x: k * x
class C: rate = 2
"""
MODE = """
class Mode({}):
    UP = {}
    def gain(self): return G
    @property
    def twice(self): return 2 * G
A = Mode.UP
"""
NOON = "A = datetime.datetime(2024, 6, 1, 12, tzinfo=datetime.UTC)"
TOKYO = "A = A.astimezone(datetime.timezone(datetime.timedelta(hours=9)))"
TRIED = """
def tried(read):
    try:
        return read()
    except AttributeError:
        return -1
"""


def method(body):
    """A class whose instances the function makes itself, so that the method is not copied."""
    return "class K:\n    def get(self, name=None):\n" + textwrap.indent(body, " " * 8) + "\n"


def computed(member):
    """An object whose attribute `k` comes from an array that `g` first writes to."""
    return f"class K:\n {member}\nA = K(); A.j = np.ones(4)\ndef g(a):\n a.j[:] = G\n return a.k"


VARIABLES = {
    "class body": ("def g():\n class L: v = G\n return L.v", "g()", "G = 3"),
    "class body, NumPy": (
        "def g(x):\n class L: v = np.zeros(G)\n L.v[0] = x[1]\n return L.v.mean()",
        "g(x)",
        "G = 4",
    ),
    "eval": ("", "eval('G + 1')", "G = 3"),
    "globals() by item": ("A = 'G'", "globals()[a]", "G = 3"),
    "globals() in a loop": ("", "sum(name.startswith('W_') for name in globals())", "W_1 = 1"),
    "name in builtins": (
        "import builtins; builtins.PATCHED = 1",
        "PATCHED",
        "builtins.PATCHED = 2",
    ),
    "own module": ("", "sys.modules[__name__].G", "G = 3"),
    "import_module": ("", "importlib.import_module(__name__).G", "G = 3"),
    "absent from a module": ("import case", "getattr(case, 'H', 1)", "H = 3", "del H"),
    "sys.argv": ("", "len(sys.argv)", "sys.argv.append('-v')"),
    "os.path.exists": ("", "os.path.exists('new')", "os.mkdir('new')"),
    "os.listdir": ("", "len(os.listdir('.'))", "os.mkdir('new')"),
    "Path.exists": ("A = pathlib.Path()", "(a / 'new').exists()", "os.mkdir('new')"),
}

FUNCTIONS = {
    "attribute comes and goes": ("", "getattr(one, 'k', 1)", "one.k = 2", "one.k = 3", "del one.k"),
    "attribute that a helper names": (
        "one.k = 2\ndef k(f): return f.k",
        "(one, k(one))[1]",
        "one.k = 3",
    ),
    "attribute by a computed name": ("one.k1 = 2; A = 1", "getattr(one, f'k{a}')", "one.k1 = 3"),
    "vars": ("", "len(vars(one))", "one.k = 1"),
    "__name__": ("A = times(1)", "len(a.__name__)", "A.__name__ = 'abc'"),
    "__wrapped__": (
        "A = functools.wraps(two)(times(5))",
        "a.__wrapped__(1)",
        "A.__wrapped__ = one",
    ),
    "signature": ("A = one", "len(inspect.signature(a).parameters)", "A = lambda p, q: p"),
    "isfunction": ("A = one", "inspect.isfunction(a)", "A = functools.partial(one)"),
    "attribute of a fused one": ("A = wp.fuse(one)", "getattr(a, 'k', 1)", "A.k = 2"),
    "keywords of a partial": ("A = functools.partial(two, x=1)", "a()", "A.keywords['x'] = 2"),
    "attribute of a partial": ("A = functools.partial(two)", "hasattr(a, 'k')", "A.k = 1"),
    "as a key": ("A = times(1); T = {A: 3}", "T.get(a, 1)", "A = times(1)"),
    "as a key in a class": ("C.T = {two: 3}; A = two", "C.T.get(a, 1)", "A = one"),
    "in a tuple": ("A = times(1); T = (A,)", "a in T", "A = times(1)"),
    "in a set": ("T = {wp.nn.relu}; A = wp.nn.relu", "a in T", "A = wp.nn.gelu"),
    "equal to a primitive": ("A = wp.nn.relu", "a == wp.nn.relu", "A = wp.nn.gelu"),
    "deep copy": ("A = {'f': one}", "copy.deepcopy(a)['f'](3)", "A['f'] = two"),
    "singledispatch": ("g = functools.singledispatch(one)", "g(3)", "g.register(int, two)"),
    "frompyfunc": ("A = np.frompyfunc(lambda v: v * G, 1, 1)", "a(1)", "G = 3"),
    "bound builtin": ("T = {'k': 1}; A = T.get", "a('k')", "T['k'] = 2"),
}

OBJECTS = {
    "signature": (
        "class K: __call__ = lambda self, x, train=0: x\nA = K()",
        "1 + ('train' in inspect.signature(a).parameters)",
        "K.__call__ = lambda self, x: x",
    ),
    "repr": ("C.__repr__ = lambda self: 'c' * G; A = C()", "len(repr(a)) + len(f'{a}')", "G = 3"),
    "repr of a dataclass": (
        "@dataclasses.dataclass\nclass K: n: int\nA = K(1)",
        "len(str(a))",
        "A.n = 10",
    ),
    "absent": ("A = C()", "hasattr(a, 'k')", "A.k = 1", "del A.k", "C.k = 1"),
    "__getattr__": ("class K:\n def __getattr__(self, name): return G\nA = K()", "a.k", "G = 3"),
    "descriptor": (
        "class D:\n def __get__(self, *_): return G\nC.d = D(); A = C()",
        "a.d",
        "G = 3",
    ),
    "cached_property": (
        "class K:\n k = functools.cached_property(lambda self: G)\nA = K()",
        "a.k",
        "A.k = 3",
    ),
    "__getattr__ after a write": (
        computed(
            "__getattr__ = lambda self, name: self.j * G if name == 'k' else getattr(0, name)"
        ),
        "g(a)",
        "G = 3",
    ),
    "descriptor after a write": (
        "class D:\n def __get__(self, a, _): return a.j * G\n" + computed("k = D()"),
        "g(a)",
        "G = 3",
    ),
    "registered with an ABC": (
        "class P(abc.ABC): pass\nA = C()",
        "isinstance(a, P)",
        "P.register(C)",
    ),
    "__class__": (
        "class K(C):\n def k(self): return __class__.rate\nA = K()",
        "a.k()",
        "C.rate = 3",
    ),
    "record": ("T = np.zeros(1, [('k', float)]); A = T[0]", "a['k']", "T['k'] = 2"),
    "empty slot": ("class K: __slots__ = ['k']\nA = K()", "getattr(a, 'k', 1)", "A.k = 2"),
    "new special method": (
        "A = C()",
        "bool(a)",
        "C.__len__ = lambda self: 0",
        "C.__bool__ = lambda self: True",
    ),
    "new property": ("A = C(); A.k = 1", "a.k", "C.k = property(lambda self: 2)"),
    "new base": (
        "class P: pass\nclass K(P): pass\nA = K()",
        "isinstance(a, C)",
        "K.__bases__ = (C,)",
    ),
    "super": ("class K(C):\n def k(self): return super().rate\nA = K()", "a.k()", "C.rate = 3"),
    "protocol": (
        "@typing.runtime_checkable\nclass P(typing.Protocol): k: int\nA = C()",
        "isinstance(a, P)",
        "A.k = 1",
    ),
    "match as a mapping": (
        "A = collections.UserDict(k=2)\n"
        "def g(a):\n match a:\n  case {'k': k}: return k\n return -1",
        "g(a)",
        "A['k'] = 3",
    ),
    "made by make_dataclass": (
        "K = dataclasses.make_dataclass('K', []); K.k = 1",
        "K.k",
        "K.k = 2",
    ),
    "writeable": ("A = np.ones(2)", "a.flags.writeable", "A.flags.writeable = False"),
}

CLASSES = {
    "renamed": ("A = C()", "len(type(a).__name__)", "C.__name__ = 'Other'"),
    "getattr as a value": (
        method("return functools.reduce(getattr, [name], C)") + "A = 'rate'",
        "K().get(a)",
        "C.rate = 3",
    ),
    "computed name": ("A = 'ra'", "getattr(C, a + 'te')", "C.rate = 3"),
    "attrgetter": ("A = 'rate'", "operator.attrgetter(a)(C)", "C.rate = 3"),
    "vars": ("A = 'rate'", "vars(C)[a]", "C.rate = 3"),
    "__dict__": (
        "",
        "sum(v for v in C.__dict__.values() if type(v) is int)",
        "C.rate = 3",
        "C.k = 1",
    ),
    "dir": ("", "len(dir(C))", "C.k = 1"),
    "hasattr": ("", "hasattr(C, 'k')", "C.k = 1", "del C.k"),
    "try": (TRIED, "tried(lambda: C.k)", "C.k = 1"),
    "hidden by a subclass": ("class K(C): pass", "K.rate", "C.rate = 3", "K.rate = 4"),
    "metaclass attribute": (
        "class M(type): k = 1\nclass K(metaclass=M): pass",
        "K.k",
        "M.k = 2",
        "K.k = 3",
    ),
    "metaclass property": (
        "class M(type): k = property(lambda cls: G)\nclass K(metaclass=M): pass",
        "K.k",
        "G = 3",
    ),
    "metaclass __getattr__": (
        "class M(type):\n def __getattr__(cls, name):\n"
        "  if name != 'k': raise AttributeError(name)\n"
        "  return G\nclass K(metaclass=M): pass",
        "K.k",
        "G = 3",
    ),
    "metaclass operator": (
        "class M(type): __len__ = lambda cls: G\nclass K(metaclass=M): pass",
        "len(K)",
        "G = 3",
    ),
    "data descriptor": (
        "class D:\n __set__ = None\n def __get__(self, *_): return G\nC.d = D()",
        "C().d",
        "G = 3",
    ),
    "cached_property": (
        "class K:\n k = functools.cached_property(lambda self: G)",
        "K().k",
        "G = 3",
    ),
    "partialmethod": (
        "class K:\n k = functools.partialmethod(lambda self, n: n * G, 2)",
        "K().k()",
        "G = 3",
    ),
    "__new__": ("class K:\n def __new__(cls): return G", "K()", "G = 3"),
    "new __init__": ("", "C().rate", "C.__init__ = lambda self: setattr(self, 'rate', 3)"),
    "default_factory": (
        "@dataclasses.dataclass\nclass K: k: int = dataclasses.field(default_factory=lambda: G)",
        "K().k",
        "G = 3",
    ),
    "holds a partial": (
        "C.k = functools.partial(lambda n: n * G, n=1)",
        "C.k()",
        "G = 3",
        "C.k.keywords['n'] = 2",
    ),
    "holds a deque": ("C.k = collections.deque([1])", "C.k[0]", "C.k[0] = 2"),
    "holds a view of a dict": ("T = {0: 1}; C.k = types.MappingProxyType(T)", "C.k[0]", "T[0] = 2"),
    "holds a buffer": ("C.k = bytearray(1)", "C.k[0]", "C.k[0] = 2"),
    "holds an object": ("class K: k = C()", "getattr(K.k, 'n', 1)", "K.k.n = 2", "K.k.n = 3"),
    "holds an object, tried": (TRIED + "class K: k = C()", "tried(lambda: K.k.n)", "K.k.n = 2"),
    "holds an object that hides it": ("class K: k = C()", "K.k.rate", "K.k.rate = 3"),
    "method computes a name": (
        method("return getattr(self, '_' + name)()") + "K._k = lambda self: G",
        "K().get('k')",
        "G = 3",
    ),
    "super in a method": (
        method("return G") + "class L(K):\n def get(self): return super().get()",
        "L().get()",
        "G = 3",
    ),
    "__subclasses__": ("", "len(C.__subclasses__())", "class K(C): pass"),
    "attrgetter from outside": ("A = operator.attrgetter('rate')", "a(C)", "C.rate = 3"),
    "format": ("", "len('{0.rate}'.format(C))", "C.rate = 30"),
    "method has an impure branch": (
        "import time; R = np.random.default_rng(); C.ids = itertools.count()\n"
        + method("return G if not name else (os.environ, time.time(), open(name), next(C.ids), R)"),
        "K().get()",
        "G = 3",
    ),
    "method imports": (method("import case\nreturn case.G"), "K().get()", "G = 3"),
    "method looks in globals()": (method("return globals()[name]"), "K().get('G')", "G = 3"),
    "method's builtin is hidden": (method("return abs(-2)"), "K().get()", "abs = one"),
    "enum method": (MODE.format("enum.Enum", 1), "a.gain()", "G = 3", "Mode.gain = lambda self: 4"),
    "enum property": (MODE.format("enum.IntEnum", 1), "a.twice", "G = 3"),
    "enum in a tuple": (MODE.format("enum.StrEnum", "'up'") + "A = (A,)", "a[0].gain()", "G = 3"),
    "enum as a key": (MODE.format("enum.IntFlag", 1) + "A = {A: 0}", "[*a][0].gain()", "G = 3"),
    "enum in a loop": (
        MODE.format("enum.Enum", 1) + "A.k = 1",
        "[m.k for m in Mode][0]",
        "A.k = 2",
    ),
    "enum's value": (MODE.format("enum.Enum", [1]), "a.value[0]", "A.value[0] = 2"),
}

CONTAINERS = {
    "long list": (
        "A = [[1.0] * 65]",
        "isinstance(a, list) + 2 * isinstance(a[0], list) + 4 * hasattr(np.asarray(a), 'shape')",
        "A = np.array(A)",
    ),
    "defaultdict": (
        "A = collections.defaultdict(lambda: G)",
        "a.default_factory()",
        "G = 3",
        "A.default_factory = int",
    ),
    "attribute of a dict": ("class K(dict): pass\nA = K(); A._k = 1", "a._k", "A._k = 2"),
    "attribute of a tuple": ("class K(tuple): pass\nA = K(); A.k = 1", "a.k", "A.k = 2"),
    "slot of a list": ("class K(list): __slots__ = ['k']\nA = K(); A.k = 1", "a.k", "A.k = 2"),
    "attribute of a str": (
        "class K(str): pass\nA = K(); A.k = 1",
        "a.k",
        "A.k = 2",
        "A = K(); A.k = 3",
    ),
    "method of a float": ("class K(float): k = lambda self: G\nA = K()", "a.k()", "G = 3"),
    "method of a named tuple": (
        "class K(typing.NamedTuple):\n n: int\n def k(self): return G\nA = K(1)",
        "a.k()",
        "G = 3",
    ),
    "set": ("A = {1}", "isinstance(a, set)", "A = frozenset(A)"),
    "order of a set": ("A = {0, 8}", "next(iter(a))", "A = set([8, 0])"),
    "order of a dict": ("A = {1: 0, 2: 0}", "next(iter(a))", "A = {2: 0, 1: 0}"),
    "ChainMap": ("T = {0: 1}; A = collections.ChainMap({}, T)", "a[0]", "T[0] = 2"),
}

EQUAL = {
    "numbers": ("A = 1", "len(type(a).__name__)", "A = True", "A = 1.0", "A = np.float64(1)"),
    "class pattern": (
        "A = 1.0\ndef g(a):\n match a:\n  case Iterable(): return 2\n return 1",
        "g(a)",
        "A = (1.0,)",
    ),
    "repr": ("A = 1.0", "len(repr(a))", "A = np.float64(1)"),
    "zeros": ("A = 0.0", "math.copysign(1, a)", "A = -0.0"),
    "complex zeros": ("A = 0j", "math.copysign(1, a.imag)", "A = -0j"),
    "in a tuple": ("A = (1,)", "len(str(a[0]))", "A = (True,)", "A = (1.0,)"),
    "in a set": ("A = {1}", "len(str(*a))", "A = {True}"),
    "in a frozenset": ("A = frozenset([1])", "len(str(*a))", "A = frozenset([1.0])"),
    "in a slice": ("A = slice(1)", "len(str(a))", "A = slice(True)"),
    "as a key": ("A = {1: 0}", "len(str(*a))", "A = {1.0: 0}"),
    "in a dataclass": (
        "@dataclasses.dataclass(frozen=True)\nclass K: k: object\nA = K(1)",
        "len(str(a.k))",
        "A = K(True)",
    ),
    "in a dataclass that is a key": (
        "@dataclasses.dataclass(frozen=True)\nclass K: k: object\nA = {K(1): 0}",
        "len(str([*a][0].k))",
        "A = {K(True): 0}",
    ),
    "time zone": (NOON, "a.hour", TOKYO),
    "fold": (NOON, "a.fold", "A = A.replace(fold=1)"),
    "range": ("A = range(0, 3, 2)", "a.stop", "A = range(0, 4, 2)"),
    "datetime64": ("A = np.datetime64(1, 'D')", "a.astype(int)", "A = np.datetime64(24, 'h')"),
    "timedelta64": ("T = np.timedelta64(1, 'D')", "T.astype(int)", "T = np.timedelta64(24, 'h')"),
    "Decimal": ("A = decimal.Decimal('1.0')", "len(str(a))", "A = decimal.Decimal('1.00')"),
    "path": (
        "A = pathlib.PureWindowsPath('a')",
        "a.name.islower()",
        "A = pathlib.PureWindowsPath('A')",
    ),
    "dtype": (
        "A = np.dtype('f8', metadata={0: 1})",
        "a.metadata[0]",
        "A = np.dtype('f8', metadata={0: 2})",
    ),
}

IDENTITY = {
    "ufunc": ("A = np.tanh", "a is np.tanh", "A = np.exp"),
    "function of NumPy": ("A = np.mean", "a is not np.mean", "A = np.sum"),
    "scalar type": ("A = np.float32", "a is np.float32", "A = float"),
    "dtype's type": ("A = np.ones(1, 'f4'); B = np.float32", "a.dtype.type is b", "B = np.float64"),
    "module": ("A = np", "a is np", "A = math"),
    "array namespace": ("A = np", "x.__array_namespace__() is a", "A = math"),
    "builtin": ("A = abs; B = float", "(a is abs) + (b is float)", "A = len", "A, B = len, int"),
    "type itself": ("A = C", "(type(a) is type) + (type(a) == type)", "A = 1"),
    "closures": ("A = B = times(1)", "a is b", "B = times(1)", "A = B"),
    "primitive": ("A = wp.nn.relu", "a is wp.nn.relu", "A = wp.nn.gelu"),
    "partial": ("A = B = functools.partial(one)", "a is b", "B = functools.partial(one)"),
    "arrays": ("A, B = np.ones(2), np.ones(2)", "a is b", "B = A", "B = A[:]"),
    "objects": ("A, B = C(), C()", "a is b", "B = A"),
    "object in a class": ("A = C.k = C()", "a is C.k", "A = C()"),
    "tuple": ("A = T = (1.0, 2.0)", "a is T", "A = tuple([1.0, 2.0])"),
    "date": ("A = T = datetime.date(2020, 1, 1)", "a is T", "A = A.replace()"),
    "NaN": ("A = math.nan", "a is math.nan", "A = 1.0"),
    "True": ("A = 1.0", "(a > 0) is True", "A = -1.0"),
    "two truths": ("A, B = 1.0, 2.0", "(a > 0) is (b > 0)", "B = -1.0"),
    "NumPy's True": ("A = np.float64(1)", "((a > 0) is np.True_) + ((a > 0) is True)", "A = -A"),
    "case True": (
        "A = 1.0\ndef g(a):\n match a > 0:\n  case True: return 2\n return 1",
        "g(a)",
        "A = -1.0",
    ),
    "id": ("A, B = np.ones(2), np.ones(2)", "len({id(a), id(b)})", "B = A"),
    "id as a key": ("A = C(); T = {id(A): 2}", "T.get(id(a), 1)", "B, A = A, C()"),
    "in a method": ("A = np.tanh\n" + method("return name is np.tanh"), "K().get(a)", "A = np.exp"),
    "arrays in a method": (
        "A, B = np.ones(2), np.ones(2)\n" + method("return name[0] is name[1]"),
        "K().get((a, b))",
        "B = A",
    ),
    "True in a constructor": (
        "A = 1.0\nclass K:\n def __init__(self, k): self.k = k is True",
        "K(a > 0).k",
        "A = -1.0",
    ),
    "operator.is_": (
        "A = np.tanh",
        "operator.is_(a, np.tanh) - operator.is_not(a, np.tanh)",
        "A = np.exp",
    ),
}


def assigning(members, read):
    """An object to whose attribute `k` the function assigns, before it reads something."""
    source = f"""
class K:
    {members}
A = K(); vars(A).update(p={{}}, j=np.ones(4)); A.k = np.ones(4); B = vars(A)
def g(x, a, b):
    a.k = x * G
    return {read}
"""
    return source, "g(x, a, b)" if "b[" in read else "g(x, a, None)", "G = 3"


REGISTRY = "def __getattr__(self, name): return self.p[name] if name == 'k' else object.none\n    "
ASSIGNMENTS = {
    "registry": assigning(
        REGISTRY + "def __setattr__(self, name, v): self.p[name] = v", "sum(a.p.values()) + a.k"
    ),
    "registry through object": assigning(
        "def __setattr__(self, name, v): object.__getattribute__(self, 'p')[name] = v", "a.p['k']"
    ),
    "derived attribute": assigning(
        "def __setattr__(self, name, v): self.__dict__.update({name: v, 'twice': 2 * v})", "a.twice"
    ),
    "object.__setattr__": assigning(
        "def __setattr__(self, name, v): object.__setattr__(self, name, -v)", "a.k"
    ),
    "super": assigning("def __setattr__(self, name, v): super().__setattr__(name, -v)", "a.k"),
    "descriptor": assigning(
        "class D:\n     def __set__(self, owner, v): vars(owner)['k'] = -v\n    k = D()", "a.k"
    ),
    "setter that cannot be traced": assigning(
        "def __setattr__(self, name, v): assert v.any(); vars(self)[name] = v", "a.k"
    ),
    "past the setter": assigning(
        "def __setattr__(self, name, v): vars(self)[name] = -v",
        "object.__setattr__(a, 'j', x) or a.j + a.k",
    ),
    "object and its dict": assigning("pass", "b['k']"),
}


def unused(member, use="isinstance(A, K)"):
    """Impure code or state in a class, of which the function reaches none."""
    source = f"""
import time
def make(r, table):
    class K:
        ids = itertools.count()
        def __call__(self): return 1
        {member}
    return K
K = make(np.random.default_rng(), np.ones(2**18))
A = object.__new__(K); A.time = A.ids = A.environ = 1
"""
    return source, f"G * ({use})", "G = 3"


STAMPED = """
import time
@dataclasses.dataclass
class K: k: float = dataclasses.field(default_factory=time.time)
"""
UNUSED = {
    "default factory": (STAMPED, "K(G).k", "G = 3"),
    "environ": unused("def __init__(self): os.environ.get('D')", "isinstance(a, K) * a.environ"),
    "iterator": unused("def __init__(self): next(K.ids)", "isinstance(a, K) * a.ids"),
    "clock": unused("def __init__(self): time.time()", "isinstance(a, K) * a.time"),
    "file": unused("def __init__(self, path=None): path and open(path)", "K()()"),
    "closure": unused("def __init__(self, n=0): n and r.normal() + table[0]", "K()()"),
    "default": unused("def __init__(self, r=r): r.normal()", "isinstance(a, K)"),
    "branch": unused("rng = r", "K.rng.normal() if b else 1"),
    "own __dict__": unused("def __init__(self): self.__dict__.update(k=1)", "K().k"),
    "helper with a suspect's name": unused(
        "def time(): t = np.zeros(1); t[0] = time and A.time * np.ones(2).sum(); return t",
        "K.time()",
    ),
}

FOLLOWED = {
    f"{topic}: {name}": case
    for topic, cases in {
        "variables": VARIABLES,
        "functions": FUNCTIONS,
        "objects": OBJECTS,
        "classes": CLASSES,
        "containers": CONTAINERS,
        "equal": EQUAL,
        "identity": IDENTITY,
        "unused": UNUSED,
        "assignments": ASSIGNMENTS,
    }.items()
    for name, case in cases.items()
}

REFUSED = {
    "Path.open": ("A = pathlib.Path('f')", "len(a.open().read())", "Path.open"),
    "Path.iterdir": ("", "len([*pathlib.Path().iterdir()])", "Path.iterdir"),
    "memmap": ("", "np.memmap('f')[0]", "numpy.memmap"),
    "changing a set": ("A = {1}", "a.add(2)", "the set `a`"),
    "iterator in a class": ("C.k = itertools.count()", "next(C.k)", "`C.k`, an iterator"),
    "open in a method": (method("return len(open('f').read())"), "K().get()", "open cannot"),
    "environ in a method": (method("return len(os.environ)"), "K().get()", "os.environ"),
    "clock that a method imports": (
        method("import time\nreturn time.time()"),
        "K().get()",
        "time.time",
    ),
    "name that a method imports": (
        method("from time import time\nreturn time()"),
        "K().get()",
        "time.time",
    ),
    "generator that a method names": (
        "R = np.random.default_rng()\n" + method("return R.normal()"),
        "K().get()",
        "`R`",
    ),
    "generator that a method finds": (
        method("return self.r.normal()") + "K.r = np.random.default_rng()",
        "K().get()",
        "`K.r`",
    ),
    "large array in a method": (
        "T = np.ones(2**18)\n" + method("return T[0]"),
        "K().get()",
        "large array `T`",
    ),
    "large array in a class": ("C.k = [np.ones(2**18)]", "C.k[0][0]", "large array `C.k[0]`"),
    "random in an enum": (
        MODE.format("enum.Enum", 1) + "Mode.k = lambda self: np.random.rand()",
        "a.k()",
        "numpy.random",
    ),
    "large array by a computed name": (
        "C.k = np.ones(2**18); A = 'k'",
        "x + vars(C)[a][:4]",
        "`C.k`",
    ),
    "element by a computed name": ("C.k1 = np.ones(2**18)", "vars(C)[f'k{1}'][0]", "`C.k1`"),
    "element by attrgetter": (
        "C.k = np.ones(2**18); A = operator.attrgetter('k')",
        "a(C)[0]",
        "`C.k`",
    ),
    "generator in __dict__": (
        "C.r1 = np.random.default_rng()",
        "C.__dict__[f'r{1}'].normal()",
        "`C.r1`",
    ),
    "method by a computed name": (
        method("return np.random.rand()"),
        "operator.methodcaller('teg'[::-1])(K())",
        "numpy.random",
    ),
    "generator in a closure": (*unused("def __init__(self): r.normal()", "K()()")[:2], "`r`"),
    "generator as a default": (*unused("def __init__(self, r=r): pass", "K()()")[:2], "__init__"),
    "clock as a default factory": (STAMPED, "K().k", "only while tracing"),
    "default factory": (
        "@dataclasses.dataclass\n"
        "class K: k: float = dataclasses.field(default_factory=lambda: np.random.rand())",
        "K().k",
        "numpy.random",
    ),
    "attribute of an array": (
        "class K(np.ndarray): pass\nA = K(1); A.k = 2",
        "getattr(a, 'k', 1)",
        "`k` of an array",
    ),
    "setter that cannot be traced and changes the value": (
        "C.__setattr__ = lambda self, name, value: vars(self).update({name: -len(os.environ)})\n"
        "A = C()\ndef g(a):\n a.k = 1\n return a.k",
        "g(a)",
        "C.k after assigning",
    ),
    "truth of data": ("", "bool(x.any()) is True", "Branching on the value"),
    "weak reference": ("import weakref; A = weakref.ref(C)", "a().rate", "hides what it reads"),
    "context variable": (
        "import contextvars; A = contextvars.ContextVar('v')",
        "a.get(1)",
        "ContextVar.get",
    ),
}
