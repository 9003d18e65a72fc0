"""Calls that may run while tracing, calls that may not, and effects.

Each case is statements, of which the last is an expression. What comes before a `|` is run once, at
the top of the module.
"""

PRELUDE = """
import argparse, bisect, cmath, collections, contextlib, copy, dataclasses, datetime, decimal, enum
import fractions, functools, gzip, hashlib, heapq, io, itertools, json, logging, math, operator, os
import pathlib, pickle, random, re, shutil, statistics, string, struct, subprocess, sys, tempfile
import textwrap, threading, time, types, uuid, warnings
import numpy as np
import weavepy as wp
"""

PURE = [
    "math.gamma(3) + cmath.phase(1j) + operator.add(1, 2) + statistics.mean([1, 2])",
    "functools.reduce(operator.mul, itertools.islice(itertools.count(1), 3))",
    "P = dataclasses.make_dataclass('P', ['a']) | dataclasses.replace(P(1), a=2).a",
    "P = collections.namedtuple('P', 'a') | P._make([1])._replace(a=2)._asdict()['a']",
    "q = collections.deque([1]); q.append(2); h = [3, 1]; heapq.heapify(h); q.pop() + h[0]",
    "collections.Counter('aab').most_common(1)[0][1] + bisect.bisect([1, 2], 1)",
    "len(re.compile('a+').match('aab').group()) + len(string.digits + textwrap.dedent(' a'))",
    "json.loads(json.dumps([2]))[0] + pickle.loads(pickle.dumps(1)) + struct.calcsize('i')",
    "hashlib.sha256(b'a').digest()[0] + int.from_bytes(b'a') + len(str.maketrans('a', 'b'))",
    "float(fractions.Fraction(1, 3).limit_denominator(9)) + float(decimal.Decimal(2).sqrt())",
    "(datetime.datetime(2020, 1, 3) - datetime.datetime.strptime('2020', '%Y')).total_seconds()",
    "len(pathlib.Path('a').with_suffix('.b').name + os.path.join('a', 'b'))",
    "s = io.StringIO(); s.write('a'); print(1, file=s); len(s.getvalue())",
    "sys.float_info.epsilon + sys.version_info.major + len(sys.path) + len(os.sep)",
    "O = argparse.Namespace(k=2) | copy.copy(types.SimpleNamespace(k=O.k)).k",
    "isinstance(1, (io.FileIO, np.random.Generator, threading.Thread)) + 1",
    "from io import FileIO; T = (FileIO, int) | isinstance(1, FileIO) + isinstance(1, T)",
    "np.hamming(4) + np.kaiser(4, 2) + np.fft.fftfreq(4) + np.geomspace(1, 8, 4)",
    "np.linalg.inv(np.eye(4))[0] + np.unique([4, 3, 2, 1]) + np.empty(4).size + np.r_[1:5]",
    "np.polynomial.Polynomial([1, 2]).deriv()(3) + np.poly1d([1, 2])(1)",
    "np.polyfit([0, 1], [1, 2], 1)[0]",
    "np.finfo(np.float32).eps + np.dtype('f4').newbyteorder().itemsize + np.float32(2).item()",
    "np.vectorize(abs)(-2) + np.ma.masked_less([1, 2], 2).count() + len(np.typecodes['Float'])",
    "np.busday_count('2020-01-01', '2020-02-01') + np.datetime64('2020').astype(int)",
    "import configparser as p; O = p.ConfigParser(); O['a'] = {'k': 2} | O.getint('a', 'k')",
    "operator.methodcaller('count', 'a')('aa') + operator.attrgetter('real.imag', 'real')(2)[1]",
    "class P(collections.namedtuple('P', 'a')):\n"
    " __new__ = lambda c: super(P, c).__new__(c, 2) | P().a",
    "isinstance(logging.getLogger('case').isEnabledFor(logging.INFO), bool)",
]
PURE_IN_PACKAGES = [
    "import scipy.signal as s | s.firwin(4, 0.3) + s.windows.hann(4) + s.butter(3, 0.2)[0]",
    "from scipy.linalg import toeplitz | toeplitz([1, 2, 3, 4])[0]",
    "from scipy import constants as c | c.g + c.physical_constants['electron volt'][0]",
    "from scipy import stats | stats.gamma.ppf(0.3, 2) + stats.t(3).cdf(1) + stats.sem([1, 2])",
    "from scipy.stats import chi2 | chi2.ppf(0.3, 2)",
    "from scipy import stats | stats.rv_discrete(values=([0, 1], [0.5, 0.5])).mean()",
    "from scipy import stats | stats.multivariate_normal([0, 0]).pdf([1, 1])",
    "from scipy.stats import qmc | qmc.Halton(4, seed=1).random(1)[0]",
    "from scipy import optimize, special | optimize.brentq(math.cos, 0, 2) + special.comb(4, 2)",
    "from scipy import interpolate | interpolate.CubicSpline([0, 1, 2], [0, 1, 4])(0.5)",
    "from scipy import sparse | sparse.eye(4).tocsr().toarray()[0]",
    "from scipy.spatial.transform import Rotation | Rotation.from_euler('z', 1).as_quat()",
    "import pandas as pd | pd.Series([1.0, 2, 3, 4]).rolling(2).mean().fillna(0).to_numpy()",
    "import pandas as pd | pd.DataFrame({'a': [1, 1], 'b': [2, 3]}).groupby('a').b.sum().iloc[0]",
    "import pandas as pd | pd.Series([1, 2, 3]).sample(1, random_state=0).values",
    "import pandas as pd | pd.Timestamp('2020-01-02').day + len(pd.date_range('2020', periods=2))",
    "import torch | torch.hann_window(4, dtype=torch.float64).flip(0).exp().numpy()",
    "import torch | torch.nn.functional.softmax(torch.tensor([1.0, 2]), 0).max().item()",
    "import torch | torch.linalg.norm(torch.arange(3).float()).item() + torch.half.itemsize",
    "import torch | torch.distributions.Normal(0.0, 1.0).log_prob(torch.zeros(1)).numpy()",
]

# With what the refusal calls each.
IMPURE = {
    "pathlib.Path('new').write_text('a')": "write_text",
    "P = pathlib.Path('new') | P.touch()": "Path.touch",
    "P = pathlib.Path('new') | make = P.mkdir; make()": "Path.mkdir",
    "getattr(pathlib.Path('new'), 'tou' + 'ch')()": "Path.touch",
    "operator.methodcaller('touch')(pathlib.Path('new'))": "Path.touch",
    "operator.attrgetter('parent.touch')(pathlib.Path('new/a'))()": "Path.touch",
    "list(map(os.mkdir, ['new']))": "mkdir",
    "from os import mkdir; mkdir('new')": "mkdir",
    "from os import mkdir | mkdir('new')": "mkdir",
    "make = functools.partial(os.mkdir, 'new') | make()": "mkdir|`make`",
    "shutil.copy(sys.executable, 'new')": "shutil.copy",
    "gzip.open('new', 'w')": "gzip.open",
    "io.FileIO('new', 'w')": "FileIO",
    "from io import FileIO | FileIO('new', 'w')": "FileIO",
    "tempfile.mkdtemp(dir='.')": "mkdtemp",
    "subprocess.run(['touch', 'new'])": "subprocess.run",
    "os.stat('.').st_mtime": "stat",
    "os.environ['WEAVEPY_CASE'] = 'a'; 1": "os.environ",
    "sys.stdin.read()": "sys.stdin",
    "input()": "input",
    "uuid.uuid4().int": "uuid4",
    "random.Random().random()": "Random",
    "statistics.NormalDist().samples(1)": "without a seed",
    "class R(random.Random): draw = lambda self: super().random() | R().draw()": "random",
    "threading.get_ident()": "get_ident",
    "decimal.getcontext().prec": "getcontext",
    "datetime.date(2020, 1, 1).today().day": "today",
    "np.datetime64('now')": "now",
    "np.busday_count('2020-01-01', 'today')": "today",
    "np.save('new', np.ones(2))": "numpy.save",
    "from numpy import savetxt | savetxt('new', [1])": "savetxt",
    "np.ones(2).tofile('new')": "tofile",
    "np.array(['a']).tofile('new')": "tofile",
    "np.lib.format.open_memmap('new', 'w+', shape=(1,))": "open_memmap",
    "np.geterr()": "geterr",
    "np.seterr(all='warn')": "seterr",
    "np.get_printoptions()": "get_printoptions",
    "np.random.power(2)": "same numbers",
    "math.tau = 1; 1": "`tau`",
}
IMPURE_IN_PACKAGES = {
    "import scipy.io | scipy.io.savemat('new', {})": "savemat",
    "from scipy import stats | stats.gamma(2).rvs()": "same numbers",
    "from scipy import stats | stats.bootstrap(([1, 2, 3],), np.mean)": "without a seed",
    "from scipy import sparse | sparse.random(2, 2, random_state=None)": "without a seed",
    "from scipy.stats import qmc | qmc.Sobol(2)": "without a seed",
    "from scipy.spatial.transform import Rotation | Rotation.random()": "same numbers",
    "import pandas as pd | pd.Series([1, 2]).sample(1)": "without a seed",
    "import pandas as pd | pd.Series([1, 2]).to_csv('new')": "to_csv",
    "import pandas as pd | pd.Series([1, 2]).plot()": "plot",
    "import pandas as pd | pd.read_fwf('new')": "read_fwf",
    "import pandas as pd | pd.Timestamp.now()": "now",
    "import pandas as pd | pd.to_datetime('today')": "today",
    "import pandas as pd | pd.options.display.width": "pandas.options",
    "import torch | torch.rand_like(torch.ones(1))": "same numbers",
    "import torch | torch.ones(1).uniform_()": "uniform_",
    "import torch | torch.nn.functional.dropout(torch.ones(1))": "dropout",
    "import torch | torch.nn.Linear(1, 1)": "Linear",
    "import torch | torch.manual_seed(0)": "manual_seed",
    "import torch | torch.save(1, 'new')": "save",
    "import torch | torch.distributions.Normal(0.0, 1.0).sample()": "same numbers",
    "from sklearn.utils import shuffle | shuffle([1, 2, 3])": "",
    "from sklearn.utils import murmurhash | murmurhash.murmurhash3_32(1)": "murmurhash3_32",
}

# With an expression for the state that each changes.
EFFECTS = {
    "L = [] | L.append(1)": "L",
    "C.n = 2; 1": "C.n",
    "C.n += 1; 1": "C.n",
    "del C.n; 1": "hasattr(C, 'n')",
    "setattr(C, 'n', 2)": "C.n",
    "C.log = [] | C.log.append(1)": "C.log",
    "C.log = [] | C.log += [1]; 1": "C.log",
    "C.log = [] | log = C.log; log += [1]; 1": "C.log",
    "C.log = [1] | C.log[:] = [2]; 1": "C.log",
    "C.log = [[]] | C.log[0].extend([1])": "C.log",
    "C.table = {} | C.table[1] = 2; 1": "C.table",
    "C.seen = set() | C.seen.add(1)": "C.seen",
    "C.a = np.zeros(2) | C.a[1:][0] = 1; 1": "C.a.tolist()",
    "C.a = np.zeros(2) | C.a.fill(1)": "C.a.tolist()",
    "C.o = types.SimpleNamespace(k=1) | C.o.k = 2; 1": "C.o.k",
    "C.o = C() | vars(C.o)['k'] = 2; 1": "vars(C.o)",
    "I = iter(range(9)) | next(I)": "I.__length_hint__()",
    "C.i = iter(range(9)) | [*zip('a', C.i)]": "C.i.__length_hint__()",
    "F = open('log', 'w', buffering=1) | F.write('a\\n')": "os.path.getsize('log')",
    "F = open('log', 'w', buffering=1) | print(1, file=F)": "os.path.getsize('log')",
    "F = open('log', 'w', buffering=1) | json.dump('a', F)": "F.tell()",
    "open('new', 'w').close()": "os.listdir()",
    "LOCK = threading.Lock() | LOCK.acquire()": "LOCK.locked()",
    "E = threading.Event() | E.set()": "E.is_set()",
    "G = logging.Logger('case') | G.setLevel(5)": "G.level",
    "G = logging.Logger('case') | G.disabled = True; 1": "G.disabled",
    "warnings.simplefilter('ignore', BytesWarning, 7)": "warnings.filters",
}
# Those of code that is not copied. A copy's are repeated by each call.
REAL_EFFECTS = {
    "N = 0 | global N; N += 1; 1": "N",
    "N = 0 | globals()['N'] = 1; 1": "N",
    "T = {} | T.update(a=1)": "T",
    "O = C() | O.k = 1; 1": "vars(O)",
    "O = types.ModuleType('own') | O.k = 1; 1": "hasattr(O, 'k')",
    "L = []; add = L.append | add(1)": "L",
    "L = []; t = functools.cache(lambda: L.append(1)) | t()": "L",
}
# What no probe sees coming.
UNDONE = {
    "C.h = [2] | heapq.heappush(C.h, 1)": "C.h",
    "C.a = np.zeros(2) | np.ndarray.fill(C.a, 1)": "C.a.tolist()",
    "C.t = {1: 2} | operator.setitem(C.t, 1, 3)": "C.t",
    "C.o = C() | object.__setattr__(C.o, 'k', 1)": "vars(C.o)",
}
