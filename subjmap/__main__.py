"""Run the command line as ``python -m subjmap``."""

import sys

from subjmap.cli import main

if __name__ == "__main__":
    sys.exit(main())
