"""Names of the pickle format: all that pickles hold and that has no public name.

Users keep their pickles, so a name may be added here or lead to another module, but never go.
"""

from ferrax._src import lazy

_HOMES = {
    "array.abstract": "Text",
    "base.backends": "Backend Memory",
    "base.dtypes": "KeyDType key",
    "base.html": "Report",
    "base.layout": "_AutoLayout",
    "base.partition_spec": "_Unconstrained",
    "base.pytree_nodes": "_Shielded",
    "base.stats": "Stats",
    "base.types": "HasDType HasDevices HasPlatform",
    "io.pickling": "revive_jitted revive_program",
    "io.programs.feeds": "FeedError FeedOverflowError",
    "io.tables.batches": "_from_array _from_data_iter _from_function _from_parts _in_coding",
    "io.tables.files": "File",
    "io.tables.joining": "PieceSummary",
    "io.tables.like": "Like",
    "io.tables.options": "ReadOptions",
    "io.tables.readers": "_Arrow _Libsvm",
    "io.tables.schema": "Schema",
    "io.tables.sources": "Files",
    "linalg.decompositions": "EigResult EighResult QRResult SVDResult",
    "linalg.solving": "SlogdetResult",
    "notebook.debugging.jit_report": "Explanation",
    "numpy.array_api": "NamespaceInfo",
    "numpy.einsum": "PathInfo",
    "numpy.flatten_util": "_Unravel",
    "numpy.grids": "Concatenator Grid",
    "numpy.sets": "UniqueAllResult UniqueCountsResult UniqueInverseResult",
    "parallel.shard_map": "_Infer",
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
