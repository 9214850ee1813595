"""Time and peak memory of loading 1 GB of safetensors: `python load_weights.py`.

Each load is in a new process, and the peak is that whole process's resident memory. The file has
just been written, so it is in the page cache. Fails if a peak reaches 1.2 GB.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp

TOTAL = 10**9
LIMIT = 1.2 * TOTAL
# In elements. One past a power of two wastes the most room in a pool of size classes.
SIZES = [TOTAL // 4, 2**23 + 1, 2**19 + 1, 2**14 + 1]
LOAD = """
import sys, time
import ferrax as fx
load = fx.load_weights
start = time.perf_counter()
arrays = load(sys.argv[1])
seconds = time.perf_counter() - start
assert all(array[-1] == 1 for array in arrays)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak.split()[1]) * 1024)
"""


def main():
    peaks = []
    print(f"{'arrays':>7}{'file, GB':>10}{'save, s':>9}{'load, s':>9}{'peak, GB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        for size in SIZES:
            arrays = [jnp.ones(size)] * round(TOTAL / 4 / size)
            start = time.perf_counter()
            fx.save_weights(path, arrays)
            saving = time.perf_counter() - start
            printed = subprocess.check_output([sys.executable, "-c", LOAD, path], text=True)
            loading, peak = map(float, printed.split())
            length = path.stat().st_size
            print(
                f"{len(arrays):7}{length / 1e9:10.3f}{saving:9.2f}{loading:9.2f}{peak / 1e9:10.3f}"
            )
            peaks.append(peak)
    if max(peaks) >= LIMIT:
        sys.exit("a peak reached 1.2 GB")


if __name__ == "__main__":
    main()
