"""The commands, and all that touches files, terminals and signals."""

import os
import sys

# `python -m` puts the working directory first on the path, where a stranger's queue.py, or the user's own random.py,
# would stand in for Python's. The `qcade` script does not, and the two must behave alike. A checkout runs itself.
_is_our_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m").startswith("runners.")
if _is_our_command and not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]
