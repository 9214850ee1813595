"""Run many cells, interrupting some at random moments: `python kernel_soak.py [--cells 20000]`.

Fails unless every cell gets exactly one reply and one idle, and memory stays flat. The cells are
kept out of IPython's history, which grows by design; `--history` lets it grow and only reports.
"""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections import Counter

from jupyter_client.manager import start_new_kernel
from kernel_bench import parent_id, rss_mib

CELLS = [
    "1 + 1",
    "total = sum(range(30_000))",
    "print('text'); display([1, 2])",
    "import os; os.write(1, b'raw');",
    "import asyncio; await asyncio.sleep(0.001)",
    "import comm; comm.create_comm(target_name='soak').close()",
]
# IPython logs results even when it stores no history.
FORGET_OUTPUTS = "get_ipython().history_manager.outputs.clear()"
INTERRUPTED_SHARE = 0.1
# The kernel remembers up to 65,536 signatures against replays, which takes about 3 MiB.
ALLOWED_GROWTH_MIB = 4
TIMEOUT_S = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--history", action="store_true")
    args = parser.parse_args()
    generator = random.Random(args.seed)
    manager, client = start_new_kernel(kernel_name="ferrax")
    sent: list[str] = []
    replies: Counter[str | None] = Counter()
    idles: Counter[str | None] = Counter()
    outcomes: Counter[str] = Counter()
    memory: list[float] = []
    try:
        for index in range(args.cells):
            code = generator.choice(CELLS)
            msg_id = client.execute(code, store_history=args.history, stop_on_error=False)
            sent.append(msg_id)
            if generator.random() < INTERRUPTED_SHARE:
                time.sleep(generator.uniform(0, 0.002))
                manager.interrupt_kernel()
            while not idles[msg_id]:
                message = client.get_iopub_msg(timeout=TIMEOUT_S)
                idles[parent_id(message)] += message["content"].get("execution_state") == "idle"
            while not replies[msg_id]:
                reply = client.get_shell_msg(timeout=TIMEOUT_S)
                replies[parent_id(reply)] += 1
            outcomes[reply["content"].get("ename", "ok")] += 1
            if (index + 1) % max(args.cells // 10, 1) == 0:
                client.execute_interactive(FORGET_OUTPUTS, silent=True)
                memory.append(rss_mib(manager))
    finally:
        client.stop_channels()
        manager.shutdown_kernel()

    wrong = sum((replies[msg_id], idles[msg_id]) != (1, 1) for msg_id in sent)
    print(f"outcomes: {dict(outcomes)}; without exactly one reply and one idle: {wrong}")
    print("MiB after each tenth:", *(f"{mib:.1f}" for mib in memory))
    grew = memory[-1] - memory[0] > ALLOWED_GROWTH_MIB and not args.history
    sys.exit(bool(wrong or grew or set(outcomes) - {"ok", "KeyboardInterrupt"}))


if __name__ == "__main__":
    main()
