"""Displays, debugging and magics. They register hooks, and no other layer imports them."""

from ferrax._src import hooks


def register_hooks() -> None:
    hooks.register(
        on_new_jitted=f"{__name__}.reloading:enlist",
        explain_jitted=f"{__name__}.debugging.jit_report:explain",
        jitted_html=f"{__name__}.debugging.jit_report:card",
        progress_reporter=f"{__name__}.debugging.progress:Reporter",
        memory_error=f"{__name__}.memory.refusal:memory_error",
        device_html=f"{__name__}.display.devices:as_html",
        sharded_html=f"{__name__}.display.shardings:sharded_html",
        program_html=f"{__name__}.display.programs:as_html",
        sparse_html=f"{__name__}.display.sparse:as_html",
        table_text=f"{__name__}.display.tables:as_text",
        table_html=f"{__name__}.display.tables:as_html",
        forest_text=f"{__name__}.display.forests:as_text",
        forest_html=f"{__name__}.display.forests:as_html",
        tree_report=f"{__name__}.display.forests:tree",
    )
