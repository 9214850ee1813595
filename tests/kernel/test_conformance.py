"""jupyter_kernel_test, with every optional sample."""

import jupyter_kernel_test
import pytest


@pytest.fixture(autouse=True, scope="module")
def own_history(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        yield


class TestKernel(jupyter_kernel_test.KernelTests):
    kernel_name = "ferrax"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = ({"text": "zi", "matches": {"zip"}},)
    complete_code_samples = ("1", "print('a')", "def f(x):\n  return x\n\n\n", "%time 1")
    incomplete_code_samples = ("print('''a", "def f(x):\n  x * 2")
    invalid_code_samples = ("import = 7q",)
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('no')"
    code_execute_result = (
        {"code": "1+2+3", "result": "6"},
        {"code": "[n * n for n in range(3)]", "result": "[0, 1, 4]"},
    )
    code_display_data = (
        {
            "code": "from IPython.display import HTML; display(HTML('<b>a</b>'))",
            "mime": "text/html",
        },
        {"code": "from IPython.display import Math; display(Math('x^2'))", "mime": "text/latex"},
    )
    code_history_pattern = "1?2*"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


class TestWelcome(jupyter_kernel_test.IopubWelcomeTests):
    kernel_name = "ferrax"
    support_iopub_welcome = True
