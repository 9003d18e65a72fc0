"""What is known of the calls in the standard library, NumPy, SciPy and weavepy. `trust` reads this.

Each table has names by module, without a leading underscore. An entry also serves the modules
within that have none. `foreign.Library` explains the names.
"""

from weavepy.compiler.trace.registry import TOPICS

_NUMPY = """
    *.* -*.tofile -*.dump angle apply_over_axes argpartition argsort array2string array_equiv
    array_repr array_str asmatrix bartlett base_repr binary_repr blackman bmat broadcast_shapes
    busday* datetime64 datetime_as_string datetime_data diag_indices dtype errstate flatiter
    format_float_* from_dlpack frombuffer frompyfunc fromstring geomspace hamming hanning histogram*
    i0 in1d intersect1d is_busday isdtype isfortran issubdtype kaiser lexsort mask_indices matrix
    may_share_memory median min_scalar_type mintypecode nanmedian nanpercentile nanquantile ndarray
    ndenumerate ndindex nditer nested_iters packbits partition percentile poly* printoptions
    promote_types quantile real_if_close recarray roots row_stack setdiff1d setxor1d shares_memory
    sort sort_complex tril_indices trim_zeros triu_indices typename ufunc union1d unique* unpackbits
    vectorize einsum_path _NoValueType
    NumpyVersion
"""
_WHOLLY_PURE = """
    abc array base64 binascii bisect blake2 cmath collections colorsys copy dataclasses difflib enum
    fnmatch fractions functools graphlib heapq html ipaddress itertools keyword math numbers
    operator re reprlib string struct textwrap types typing unicodedata urllib.parse zlib __future__
    numpy.char numpy.dtypes numpy.fft numpy.lib._index_tricks_impl numpy.lib.array_utils
    numpy.lib.mixins numpy.lib.recfunctions numpy.lib.scimath numpy.lib.stride_tricks numpy.linalg
    numpy.strings numpy._typing scipy.constants scipy.differentiate scipy.fftpack scipy.interpolate
    scipy.linalg scipy.ndimage scipy.optimize scipy.signal weavepy.compiler weavepy.nn
"""

# The result depends on the arguments alone, and nothing else changes. What takes a seed is pure
# only when it is given one.
PURE = {
    **{name.lstrip("_"): "*" for name in _WHOLLY_PURE.split()},
    "argparse": "Namespace",
    "ast": "literal_eval parse",
    "builtins": "* -breakpoint -input -open -print",
    "calendar": "isleap leapdays monthcalendar monthrange timegm weekday",
    "codecs": "decode encode",
    "configparser": """
        *ConfigParser *Interpolation SectionProxy before_get get* has_* items optionxform options
        sections
    """,
    "contextlib": "* -chdir -redirect_*",
    "csv": "DictReader reader",
    "datetime": "* -*.now -*.today -*.utcnow",
    "decimal": "Context Context.* Decimal Decimal.* DecimalTuple localcontext",
    "genericpath": "commonprefix",
    "hashlib": "* -file_digest",
    "inspect": """
        BoundArguments* Parameter* Signature* cleandoc currentframe get_annotations getattr_static
        getdoc getfullargspec getmembers is* signature unwrap
    """,
    "io": "*.* BytesIO StringIO",  # No other stream reaches traced code, unless it may be written.
    "json": "JSONDecoder* JSONEncoder* dumps loads",
    "logging": "LoggerAdapter getChild getLevelName getLogger",
    "numpy": " ".join((_NUMPY, *TOPICS.values())),
    **dict.fromkeys(("numpy.lib._datasource", "numpy.lib._npyio_impl", "numpy.lib.npyio"), ""),
    "numpy.ma": "* -*.dump -*.tofile",
    "numpy.polynomial": "* -set_default_printstyle",
    "numpy.random": "",
    "numpy.rec": "* -fromfile",
    "numpy.testing": "assert_*",
    "os": "PathLike fsdecode fsencode",
    "pathlib": "Path PosixPath Pure* as_posix as_uri is_relative_to joinpath relative_to with_*",
    "pickle": "dumps loads",
    "posix": "fspath",
    "posixpath": "basename commonpath dirname isabs join normcase normpath split*",
    "pprint": "pformat",
    "scipy._lib": "issparse",
    "scipy.cluster": "* -dendrogram -set_link_color_palette",
    "scipy.fft": "* -get_workers -register_backend -set_global_backend",
    "scipy.integrate": "* -qmc_quad",
    "scipy.sparse": "* -expm_multiply -load_npz -onenormest -rand -save_npz",
    "scipy.spatial": "* -*.random -*_plot_2d",
    "scipy.special": "* -geterr -seterr",
    "scipy.stats": "* -fit -*.resample -*.rvs -*.sample",
    "scipy.stats._unuran": "",
    "shlex": "join quote split",
    "statistics": "*",
    "sys": "_getframe exc_info exception exit getsizeof intern",
    "threading": "Event.is_set",
    "time": "strptime struct_time",
    "zoneinfo": "ZoneInfo ZoneInfo.*",
}

# Decorators whose wrappers do nothing that would show if they ran twice, by the wrapper's code.
DECORATORS = {
    **dict.fromkeys(("dataclasses", "functools", "numpy", "reprlib", "scipy", "weavepy"), "*"),
    "contextlib": "contextmanager.*",
    "torch.utils._contextlib": "*",
}

# Pure calls that read the clock if they are given "now" or "today".
DATED = {
    "numpy": "busday_* datetime64 is_busday",
    "pandas": "Period Timestamp *date_range period_range to_datetime",
}

# Cheap questions about the world, which each call can ask again.
QUERIES = {
    "genericpath": "exists getmtime getsize isdir isfile",
    "glob": "glob",
    "importlib": "find_spec import_module",
    "logging": "getEffectiveLevel isEnabledFor",
    "os": "cpu_count process_cpu_count",
    "pathlib": "absolute cwd exists expanduser home is_dir is_file resolve",
    "platform": "machine python_version system",
    "posix": "cpu_count getcwd getpid listdir sched_getaffinity",
    "posixpath": "abspath expanduser realpath relpath",
    "sys": "getrecursionlimit",
    "torch": "get_default_dtype",
    "weavepy.runtime": "get_num_threads",
}

# What `reports` can hold back.
REPORTS = {
    "builtins": "print",
    "logging": "critical debug error exception fatal info log warn warning",
    "warnings": "warn",
}

# They change something that no result depends on. A function that is never split may make them.
EFFECTS = {
    "builtins": "breakpoint",
    "contextlib": "redirect_*",
    "csv": "*writer *Writer writeheader writerow*",
    "json": "dump",
    "logging": "*",
    "pprint": "pp pprint",
    "py_warnings": "*",
    "signal": "raise_signal",
    "thread": "RLock RLock.* allocate_lock lock lock.*",
    "threading": "*Semaphore* Barrier* Condition* Event.clear Event.set Event.wait RLock",
    "time": "sleep",
    "traceback": "format_* print_*",
    "warnings": "*",
    "weavepy.runtime": "*",
}
