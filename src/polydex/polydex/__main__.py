"""`python -m polydex` is the polydex command."""

import sys

from polydex.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
