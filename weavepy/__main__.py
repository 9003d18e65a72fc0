"""`python -m weavepy` is the `weavepy` command."""

import sys

from weavepy.cli import main

if __name__ == "__main__":
    sys.exit(main())
