"""IPython's habits: magics, the shell, asyncio and configuration."""

import re
import sys

from live_kernel import parent_id


def test_the_kernel_starts_without_numpy_or_ipykernel(start_kernel):
    code = "import sys; {'numpy', 'ferrax.numpy', 'ipykernel', 'zmq'} & set(sys.modules)"
    assert start_kernel().run(code).result == "set()"


def test_magics(kernel):
    assert "Wall time" in kernel.run("%time 1").stdout
    assert "per loop" in kernel.run("%timeit -n1 -r1 1").stdout
    assert kernel.run("%%bash\necho from bash").stdout == "from bash\n"
    assert kernel.run("%%capture kept\nprint('hidden')").stdout == ""
    assert kernel.run("kept.stdout").result == r"'hidden\n'"
    kernel.run("%%writefile script.py\nprint(__name__)")
    assert kernel.run("%run script.py").stdout == "__main__\n"
    assert "__name__" in kernel.run("%less script.py").content["payload"][0]["data"]["text/plain"]
    assert kernel.run("%edit script.py").content["payload"][0]["source"] == "edit_magic"
    assert "hist_file" in kernel.run("%config HistoryManager").stdout
    assert "shell_port" in kernel.run("%connect_info").stdout
    assert "no qt event loop" in kernel.attempt("%gui qt").stderr
    assert kernel.attempt("%no_such_magic").ename == "UsageError"


def test_a_comment_may_follow_any_of_ferraxs_magics(kernel):
    for magic in ("%timing auto", "%notices on", "%memory free", "%devices", "%jit"):
        kernel.run(f"{magic}  # It's a comment.")
    for magic in ("%%debug_nans --infs", "%%progress", "%%profile --trace run#1.json"):
        assert kernel.run(f"{magic}  # It's a comment.\n7").result == "7"
    assert (kernel.folder / "run#1.json").exists()
    assert kernel.attempt("%%profile --trace 'unclosed\n7").ename == "UsageError"


def test_shell_commands_see_local_variables(kernel):
    cell = kernel.run(
        "def f(word):\n    !echo {word}\n    out = !echo $word\n    return out\nf('hi')"
    )
    assert (cell.stdout, cell.result) == ("hi\r\n", "['hi']")
    assert kernel.run("!exit 4\n_exit_code").result == "4"


def test_pip_belongs_to_the_kernels_interpreter(kernel):
    assert sys.prefix in kernel.run("%pip --version").stdout


def test_autoreload(kernel):
    module = kernel.folder / "edited.py"
    module.write_text("def value(): return 1")
    kernel.run("%load_ext autoreload\n%autoreload 2\nfrom edited import value")
    assert kernel.run("value()").result == "1"
    module.write_text("def value(): return 22")
    assert kernel.run("value()").result == "22"
    kernel.run("%autoreload 0")


def test_the_loop_runs_during_and_between_cells(kernel):
    first = kernel.client.execute(
        "import asyncio\n"
        "async def later():\n    await asyncio.sleep(0.05); print('between'); return 7\n"
        "task = asyncio.create_task(later())"
    )
    kernel.finish(first)
    assert parent_id(kernel.published(lambda m: m["content"].get("text") == "between\n")) == first
    assert kernel.run("await task").result == "7"


def test_cells_cannot_break_the_loop(kernel):
    kernel.run("import asyncio; asyncio.get_running_loop().stop(); await asyncio.sleep(0.01)")
    kernel.run("for task in asyncio.all_tasks(): task.cancel()")
    kernel.run("async def leave(): raise SystemExit\ntask = asyncio.create_task(leave())")
    assert kernel.run("await asyncio.sleep(0.01); task.exception()").result == "SystemExit()"


def test_context_variables_last_between_cells(kernel):
    kernel.run("import decimal; decimal.setcontext(decimal.Context(prec=3))")
    kernel.run("import asyncio; await asyncio.sleep(0)")
    assert kernel.run("print(decimal.Decimal(1) / 3)").stdout == "0.333\n"


def test_profiles_startup_files_extensions_and_options(start_kernel, tmp_path):
    profile = tmp_path / "ipython/profile_work"
    (profile / "startup").mkdir(parents=True)
    (profile / "startup/00-good.py").write_text("from_startup = 1")
    (profile / "startup/01-bad.py").write_text("1 / 0")
    (profile / "ipython_config.py").write_text("c.InteractiveShellApp.extensions = ['autoreload']")
    (profile / "ipython_kernel_config.py").write_text("c.IPKernelApp.exec_lines = ['line = 2']")
    kernel = start_kernel(arguments=["--profile=work", "--HistoryManager.hist_file=:memory:"])
    cell = kernel.run("%autoreload 0\nfrom_startup, line, get_ipython().history_manager.hist_file")
    assert cell.result == "(1, 2, ':memory:')"
    assert "startup files" in kernel.log


def test_files_beside_the_notebook_do_not_shadow_the_standard_library(start_kernel, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit")
    (tmp_path / "mine.py").write_text("value = 3")
    assert start_kernel().run("import mine; mine.value").result == "3"


def test_what_vs_code_asks_of_a_kernel(start_kernel):
    kernel = start_kernel()
    kernel.run("variable = 1; shell = get_ipython()")
    assert "variable" in kernel.run("%who_ls").result
    assert kernel.run("shell.kernel.do_complete('variab', 6)['matches']").result == "['variable']"
    assert kernel.run("shell.kernel.do_inspect('len', 3, 0)['found']").result == "True"
    kernel.run("%config Completer.use_jedi = False")
    assert kernel.run("shell.Completer.use_jedi").result == "False"
    kernel.run(
        "def wrap(run):\n"
        "    def run_cell(*args, **kwargs):\n"
        "        print('wrapped', kwargs['store_history']); return run(*args, **kwargs)\n"
        "    return run_cell\n"
        "shell.run_cell = wrap(shell.run_cell)"
    )
    assert kernel.run("pass").stdout == "wrapped True\n"


def test_tracebacks_show_only_the_users_frames(kernel):
    lines = kernel.attempt("def f():\n    1 / 0\nf()").content["traceback"]
    text = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))
    assert "1 / 0" in text and "ferrax" not in text and "interactiveshell" not in text


def test_formatters_registered_for_plain_values_apply(start_kernel):
    kernel = start_kernel()
    assert kernel.run("True").bundle == {"text/plain": "True"}
    kernel.run("html = get_ipython().display_formatter.formatters['text/html']")
    kernel.run("html.for_type(int, lambda n: f'<b>{n}</b>')\n%precision 2")
    assert kernel.run("True").bundle == {"text/plain": "True", "text/html": "<b>True</b>"}
    assert kernel.run("1 / 3").bundle == {"text/plain": "0.33"}
