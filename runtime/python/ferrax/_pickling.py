"""Names of the pickle format: all that pickles hold and that has no public name.

Users keep their pickles, so a name may be added here or lead to another module, but never go.
"""

from ferrax._src import lazy

_HOMES = {
    "array.abstract": "Text",
    "base.dtypes": "KeyDType key",
    "base.html": "Report",
    "base.pytree_nodes": "_Shielded",
    "base.sharding": "_Unconstrained",
    "base.stats": "Stats",
    "base.types": "HasDType HasDevices HasPlatform",
    "io.pickling": "revive_jitted revive_program",
    "io.programs.feeds": "FeedError FeedOverflowError",
    "linalg.decompositions": "EigResult EighResult QRResult SVDResult",
    "linalg.solving": "SlogdetResult",
    "notebook.debugging.jit_report": "Explanation",
    "numpy.array_api": "NamespaceInfo",
    "numpy.einsum": "PathInfo",
    "numpy.flatten_util": "_Unravel",
    "numpy.grids": "Concatenator Grid",
    "numpy.sets": "UniqueAllResult UniqueCountsResult UniqueInverseResult",
    "scipy.summaries": "ModeResult",
    "transforms.checkpoint_policies": "_Verdict _by_name _either",
}

lazy.attach(
    __name__,
    entries={
        name: f"ferrax._src.{home}:{name}"
        for home, names in _HOMES.items()
        for name in names.split()
    },
)
