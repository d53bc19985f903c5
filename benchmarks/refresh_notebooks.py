"""`make notebooks`: run `laptop`, and store its outputs in the committed notebooks and the README's picture."""

import base64
import sys
from pathlib import Path

import nbformat

from support.run.series import run_series

RUN = Path("outputs/laptop")


def tidy(outputs: list) -> list:
    """Join a cell's printed text, keeping only the last state of a progress bar."""
    joined: list = []
    for output in outputs:
        if joined and output.get("name") == joined[-1].get("name") == "stdout":
            joined[-1].text += output.text
        else:
            joined.append(output)
    for output in joined:
        if output.output_type == "stream":
            output.text = "\n".join(line.rpartition("\r")[2] for line in output.text.split("\n"))
    return joined


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    executed = {cell.id: cell for cell in nbformat.read(RUN / "notebooks" / path.name, 4).cells}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        if cell.id not in executed or executed[cell.id].source != cell.source:
            sys.exit(f"{path} has changed since {RUN} was made. Move that folder away and run this again.")
        cell.outputs, cell.execution_count = tidy(executed[cell.id].outputs), count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(notebook, path)


def experiment_picture() -> bytes:
    """The plot of the experiment's arms, as notebook 06 drew it."""
    (cell,) = [each for each in nbformat.read("notebooks/06_evaluation.ipynb", 4).cells if each.id == "06-experiment"]
    return base64.b64decode(cell.outputs[0].data["image/png"])


if __name__ == "__main__":
    if not (RUN / "report.html").exists():
        run_series("laptop", {})
    for each in sorted(Path("notebooks").glob("0[1-6]_*.ipynb")):
        refresh(each)
    Path("docs/result.png").write_bytes(experiment_picture())
