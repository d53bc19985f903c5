"""What a kernel has run: the parameters cell's values, and which variables are from before they changed."""

import ast
import re
import symtable
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from IPython.core.error import InputRejected
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from support.errors import UserError
from support.run.folder import RunFolder
from support.settings import CellSettings, Settings

_INJECTED = "# Parameters\n"
_IN_FORCE = {"run", "settings"}
_BEGIN_AGAIN = "Run the cell that shows the settings in force, `run = begin(...)`, again."


class StaleCell(UserError, InputRejected):
    """A cell was not run, because it would not have used the settings in force."""


def _assigned(cell: str) -> list[str]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return []
    targets = [target for statement in statements if isinstance(statement, ast.Assign) for target in statement.targets]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _is_parameters_cell(cell: str) -> bool:
    return {"profile", "run_dir"} <= set(_assigned(cell))


def parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """What the parameters cell, as last run, and Papermill's cell after it assign.

    Reading the cells is how a misspelt name is noticed. Papermill would only warn.
    """
    names: list[str] = []
    for cell in reversed(namespace["In"]):
        assigned = _assigned(cell)
        if cell.startswith(_INJECTED):
            names = assigned + names
        elif _is_parameters_cell(cell):
            return {name: namespace.get(name) for name in assigned + names}
    raise UserError("Run the parameters cell first. It must set profile and run_dir.")


def _global_names(code: str) -> tuple[set[str], set[str]]:
    """The variables that a cell needs from earlier cells, and those that it makes. Imports count as neither."""

    def used(table: symtable.SymbolTable) -> set[str]:
        own = {each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()}
        return own.union(*map(used, table.get_children()))

    table = symtable.symtable(code, "cell", "exec")
    made = {each.get_name() for each in table.get_symbols() if each.is_assigned() and each.is_global()}
    return used(table) - made, made


def _differing(first: Settings, second: Settings) -> list[str]:
    """The settings that differ, of those that something can be built from."""
    return [name for name, value in first if value != getattr(second, name) and name not in CellSettings.model_fields]


@dataclass(frozen=True)
class _Cell:
    count: int
    source: str
    needs: set[str]
    settings: Settings
    """Those that its results were made under."""

    def line_that_makes(self, name: str) -> str:
        lines = self.source.splitlines() or [""]
        return next((line for line in lines if re.match(rf"[^#=]*\b{name}\b[^=]*[=:]", line)), lines[0]).strip()


class StaleCellGuard(ast.NodeTransformer):
    """Looks at each cell before it runs, so that what a notebook shows as in force is what it uses.

    A variable is stale if it was made, however indirectly, from settings that have changed since. A cell
    that would mix one with `run` or `settings` is refused. Any other runs, with a note, so that old
    results can still be looked at.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.parameters = parameters(shell.user_ns)
        """As the parameters cell last left them. Another cell's variable of the same name is not one."""
        self._run: RunFolder | None = None
        self._applied: dict[str, Any] = {}
        self._made_by: dict[str, _Cell] = {}
        self._on_success: Callable[[], None] | None = None
        shell.ast_transformers.append(self)
        shell.events.register("post_run_cell", self._after_cell)

    @classmethod
    def of(cls, shell: InteractiveShell) -> "StaleCellGuard":
        """This kernel's guard, put in place on first use."""
        return next((each for each in shell.ast_transformers if isinstance(each, cls)), None) or cls(shell)

    def follow(self, run: RunFolder) -> None:
        """Take this run, and the parameters as they are now, to be in force."""
        self._run, self._applied = run, self.parameters

    def visit(self, node: ast.AST) -> ast.AST:
        self._on_success = None
        if not self._run:
            return node
        try:
            needs, makes = _global_names(ast.unparse(node))
        except SyntaxError:  # The kernel reports it.
            return node
        settings, uses_run = self._run.settings, bool(needs & _IN_FORCE)
        inputs = [self._made_by[name] for name in needs & self._made_by.keys()]
        if uses_run or inputs:
            if problem := self._not_in_force(self._run, needs) or self._stale_inputs(needs, settings):
                if uses_run:
                    raise StaleCell(f"This cell was not run. {problem}")
                print(f"This cell uses results from earlier settings. {problem}")
            settings = next((cell.settings for cell in inputs if _differing(cell.settings, settings)), settings)
            history = self._shell.user_ns["In"]
            cell = _Cell(len(history) - 1, history[-1], needs, settings)
            self._on_success = lambda: self._made_by.update(dict.fromkeys(makes - _IN_FORCE, cell))
        else:
            self._on_success = lambda: self._forget(makes)
        return node

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._made_by.pop(name, None)

    def _after_cell(self, result: ExecutionResult | None) -> None:
        if self._on_success and result and result.success:
            self._on_success()
        self._on_success, source = None, self._shell.user_ns["In"][-1]
        if _is_parameters_cell(source) or source.startswith(_INJECTED):
            self.parameters = parameters(self._shell.user_ns)
        elif names := [name for name in _assigned(source) if name in Settings.model_fields]:
            print(f"Here {names[0]} is only a variable. To change the run's, set it in the parameters cell.")

    def _not_in_force(self, run: RunFolder, needs: set[str]) -> str | None:
        now, namespace = self.parameters, self._shell.user_ns
        if changed := [name for name in now | self._applied if repr(now.get(name)) != repr(self._applied.get(name))]:
            return f"The parameters have changed ({', '.join(changed)}). {_BEGIN_AGAIN}"
        for name, own in (("run", run), ("settings", run.settings)):
            if name in needs and namespace.get(name, own) is not own:
                return f"`{name}` has been replaced: settings belong in the parameters cell. {_BEGIN_AGAIN}"
        if not run.manifest:
            return f"The run folder {run.path} is gone. {_BEGIN_AGAIN}"
        manifest = run.manifest
        stored = manifest["settings"] | manifest["not_yet_trained_with"] | {"run_dir": run.settings.run_dir}
        if changed := _differing(*map(Settings.model_validate, (stored, run.settings.model_dump()))):
            return f"Another notebook has changed this run's settings ({', '.join(changed)}). {_BEGIN_AGAIN}"
        return None

    def _stale_inputs(self, needs: set[str], settings: Settings) -> str | None:
        lines: dict[int, str] = {}
        changed: dict[str, None] = {}
        waiting = sorted(needs)
        while waiting:
            cell = self._made_by.get(name := waiting.pop(0))
            if cell and cell.count not in lines and (differing := _differing(cell.settings, settings)):
                lines[cell.count], waiting = cell.line_that_makes(name), waiting + sorted(cell.needs)
                changed |= dict.fromkeys(differing)
        if not lines:
            return None
        listed = "".join(f"\n  [{count}] {line}" for count, line in sorted(lines.items()))
        return f"The settings have changed ({', '.join(changed)}), so first run these cells again:{listed}"
