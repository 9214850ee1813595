"""Finding what a traced function reads from outside, so that `jit` notices when it changes.

Each module uses only those before it: `origins`, `places`, `values`, `bytecode`, `coverage`,
`installed`, `contents`, `lookup`, `interpreter`, `leaves`, `survey`, `certainty`, `changes`,
`watch`, `policy`.
"""
