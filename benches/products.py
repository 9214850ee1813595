"""Matrix products in the shapes that networks give them.

Run with `python versus_jax.py --workloads products.py`.
A `t` marks an operand that is stored transposed.
"""

import numpy as np
from versus_jax import workload

# Rows, terms and columns, after any batch.
SHAPES = {
    "large": ((1001, 1103, 907), ("nn", "nt", "tn", "tt")),
    "layer": ((1016, 192, 576), ("nn", "nt")),
    "weight_grad": ((192, 2000, 576), ("tn",)),
    "classes": ((4000, 128, 10), ("nn",)),
    "scores": ((48, 127, 32, 127), ("nt",)),
    "skinny": ((30, 750, 3000), ("nn", "nt")),
}


def product(name, sizes, layout, dtype="float32"):
    *batch, rows, terms, columns = sizes

    @workload(target=1.0, name=f"{name}_{layout}")
    def build(jax, jnp):
        a = np.random.randn(*batch, *((rows, terms) if layout[0] == "n" else (terms, rows)))
        b = np.random.randn(*batch, *((terms, columns) if layout[1] == "n" else (columns, terms)))

        def multiply(a, b):
            return (a if layout[0] == "n" else a.mT) @ (b if layout[1] == "n" else b.mT)

        return multiply, (a.astype("float32"), b.astype("float32").astype(getattr(jnp, dtype)))


for name, (sizes, layouts) in SHAPES.items():
    for layout in layouts:
        product(name, sizes, layout)
for layout in ("nn", "nt"):
    product("decode_bfloat16", (4, 2000, 6000), layout, "bfloat16")


@workload(target=1.0)
def dense_gelu(jax, _):
    shapes = (4001, 96), (96, 384), (384,)
    arguments = tuple(np.random.randn(*shape).astype("float32") for shape in shapes)
    return lambda x, w, bias: jax.nn.gelu(x @ w + bias), arguments
