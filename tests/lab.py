"""A real kernel, driven as JupyterLab drives it: any cell, in any order, started in the notebook's own folder."""

import contextlib
import os
import re
from dataclasses import dataclass

import nbformat
from jupyter_client.manager import start_new_kernel

PARAMETERS, BEGIN = "run_dir = ", "syw.begin("
TIMEOUT_SECONDS = 600


@dataclass
class Output:
    text: str = ""
    error: str = ""


class Lab:
    def __init__(self, project, number):
        (path,) = (project / "notebooks").glob(f"{number}_*.ipynb")
        self.cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
        self.kernel, self.client = start_new_kernel(kernel_name="python3", cwd=path.parent)
        self.run("import support as syw")

    def close(self):
        self.client.stop_channels()
        self.kernel.shutdown_kernel(now=True)

    def cell(self, part):
        return next(cell for cell in self.cells if part in cell)

    def execute(self, source, interrupt_on=None):
        output, interrupts = Output(), [interrupt_on] if interrupt_on else []

        def collect(message):
            content = message["content"]
            output.text += content.get("text", "") + "".join(map(str, content.get("data", {}).values()))
            output.error += "\n".join(content.get("traceback", []))
            if interrupts and re.search(interrupts[0], output.text) and interrupts.pop():
                self.kernel.interrupt_kernel()

        self.client.execute_interactive(source, output_hook=collect, timeout=TIMEOUT_SECONDS, stop_on_error=False)
        return output

    def run(self, *parts):
        """Run the cells that hold these texts, which must succeed, and return what they showed."""
        outputs = [self.execute(self.cell(part)) for part in parts]
        assert [output.error for output in outputs if output.error] == []
        return "".join(output.text for output in outputs)

    def refusal(self, part):
        return self.execute(self.cell(part)).error

    def set(self, **values):
        """Run the parameters cell as shipped, on `smoke`, with these lines added."""
        lines = (f"\n{name} = {value!r}" for name, value in ({"profile": "smoke"} | values).items())
        assert not self.execute(self.cell(PARAMETERS) + "".join(lines)).error

    def begin(self, **values):
        self.set(**values)
        return self.run(BEGIN)


@contextlib.contextmanager
def labs(project):
    with contextlib.ExitStack() as stack:
        yield lambda number: stack.enter_context(contextlib.closing(Lab(project, number)))
