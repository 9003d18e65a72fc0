"""Makes the suite repeatable, verifies every program, and keeps out of the user's kernel cache."""

import os
import shutil
import signal
import tempfile

from hypothesis import HealthCheck, settings

pytest_plugins = ["support.peers"]

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
# A wider search with fresh examples: pytest --hypothesis-profile=explore
settings.register_profile(
    "explore", settings.get_profile("repeatable"), derandomize=False, max_examples=1000
)
settings.load_profile("repeatable")


def pytest_configure(config):
    # Set before any test module imports weavepy; child processes inherit it.
    cache = tempfile.mkdtemp(prefix="weavepy-test-cache-")
    os.environ["WEAVEPY_CACHE_DIR"] = cache
    os.environ.setdefault("WEAVEPY_VERIFY", "1")
    # A shell's background job ignores Ctrl-C, and so would the children that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
