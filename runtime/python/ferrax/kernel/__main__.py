import os
import signal
import sys

# `-m` puts the notebook's folder first, where a file such as random.py would shadow the standard
# library. IPython adds the folder back further down.
if not sys.flags.safe_path and sys.path[0] in ("", os.getcwd()):
    del sys.path[0]

# Stop may be pressed while the kernel is still loading.
signal.signal(signal.SIGINT, lambda *_: None)

from ferrax.kernel._launch import main  # noqa: E402

main()
