"""Replies to the requests that run no cell."""

from typing import Any

from ferrax.kernel._messages import Message


def complete(shell: Any, code: str, cursor: int | None) -> Message:
    from IPython.core.completer import provisionalcompleter, rectify_completions

    cursor = len(code) if cursor is None else min(cursor, len(code))
    with provisionalcompleter():
        found = list(rectify_completions(code, shell.Completer.completions(code, cursor)))
    fields = ("start", "end", "text", "type", "signature")
    details = [{field: getattr(match, field) for field in fields} for match in found]
    return {
        "status": "ok",
        "matches": [match.text for match in found],
        "cursor_start": found[0].start if found else cursor,
        "cursor_end": found[0].end if found else cursor,
        "metadata": {"_jupyter_types_experimental": details},
    }


def inspect(shell: Any, code: str, cursor: int, detail_level: int, **options: Any) -> Message:
    from IPython.utils.tokenutil import token_at_cursor

    name = token_at_cursor(code, min(cursor, len(code)))
    try:
        data = dict(shell.object_inspect_mime(name, detail_level=detail_level, **options))
    except KeyError:
        return {"status": "ok", "found": False, "data": {}, "metadata": {}}
    if not shell.enable_html_pager:
        data.pop("text/html", None)
    return {"status": "ok", "found": True, "data": data, "metadata": {}}


def is_complete(shell: Any, code: str) -> Message:
    status, indent = shell.check_complete(code)
    return {"status": status, "indent": indent} if status == "incomplete" else {"status": status}


def history(shell: Any, hist_access_type: str, raw: bool, output: bool, **query: Any) -> Message:
    manager, form = shell.history_manager, {"raw": raw, "output": output}
    count = query.get("n")
    match hist_access_type:
        case "tail":
            rows = manager.get_tail(10 if count is None else count, include_latest=True, **form)
        case "range":
            rows = manager.get_range(query["session"], query["start"], query["stop"], **form)
            # IPython numbers the running session 0 here, and by its real number elsewhere.
            rows = ((session or manager.session_number or 0, *rest) for session, *rest in rows)
        case "search":
            rows = manager.search(query["pattern"] or "*", n=count, unique=query["unique"], **form)
        case other:
            raise ValueError(f"hist_access_type is {other!r}, not 'range', 'tail' or 'search'")
    return {"status": "ok", "history": list(rows)}
