"""Finding what a traced function reads from outside, so that `jit` notices when it changes.

Each module uses only those before it: `origins`, `places`, `values`, `bytecode`, `installed`,
`contents`, `lookup`, `interpreter`, `survey`, `watch`. None of them runs the user's code.
"""
