"""The time and size of displays, as a notebook's formatter makes them: text and HTML together."""

import json
import timeit

from IPython.core.interactiveshell import InteractiveShell


def main():
    # ferrax extends the shell that exists when it is imported.
    formatter = InteractiveShell.instance().display_formatter
    import ferrax.numpy as jnp
    from ferrax import random

    def noise(*shape):
        return random.normal(random.key(0), shape)

    big, small = noise(4096, 4096), noise(8, 8)
    cases = {
        "float32[2000]": noise(2000).cumsum(),
        "float32[784, 128]": noise(784, 128),
        "float32[480, 640, 3], an image": random.uniform(random.key(0), (480, 640, 3)),
        "float32[4096, 4096]": big,
        "the same, transposed": big.T,
        "the same, a sixth NaN": jnp.where(big > 1, jnp.nan, big),
        "the same, as bfloat16": big.astype("bfloat16"),
        "the same, as int32": (100 * big).astype("int32"),
        "a pytree of 6 leaves": [{"w": noise(256, 256), "b": noise(256)} for _ in range(3)],
        "a pytree of 10,000 leaves": {i: [small + j for j in range(100)] for i in range(100)},
    }
    for name, value in cases.items():
        times = timeit.repeat(lambda: formatter.format(value), number=1, repeat=7)  # noqa: B023
        size = len(json.dumps(formatter.format(value)[0]))
        print(f"{name:32}{sorted(times)[3] * 1000:6.0f} ms{size / 1000:6.0f} KB")


if __name__ == "__main__":
    main()
