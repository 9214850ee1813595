import os

# Both verifiers run in every test, and in the kernels and other processes that tests start.
os.environ.setdefault("FERRAX_VERIFY", "1")
