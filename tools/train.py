"""The same as `mmxspec train`."""

import sys

from mmxspec_core.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
