"""The same as `mmxspec test`."""

import sys

from mmxspec_core.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "test")
    sys.exit(main())
