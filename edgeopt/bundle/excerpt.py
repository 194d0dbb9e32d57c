"""Spells a value as Python, with the definitions that it needs from edgeopt's own source.

A function comes with all that it names. A dataclass comes in one piece with its bases, and with
only those members, factories aside, that the excerpt mentions. Comments stay, and annotations go.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import inspect
import re
import symtable
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

_PACKAGE = "edgeopt."
_WIDTH, _INDENT = 100, "    "
_FOR_CHECKERS = re.compile(r"  # (type: ignore|noqa).*|^ *assert .*\n", re.MULTILINE)

Key = tuple[str, str]  # a module, and a name that it defines


class Excerpt:
    """It has a section for each module of the package `home`, with what that is first to use."""

    def __init__(self, home: str) -> None:
        self._home, self._section = home, ""
        self._sections: dict[Key, str] = {}
        self._imports: dict[str, set[str]] = {}  # the names from each module; "" for modules
        self._texts: dict[Key, str] = {}
        self._classes: dict[Key, set[str]] = {}  # each with the fields that values have set
        self._owners: dict[str, Key] = {}
        self._methods: set[str] = set()  # that values hold

    def spell(self, value: Any, depth: int = 0, taken: int = 0) -> str:
        """An expression for a line at this depth, of which `taken` columns are in use."""
        with self._within(getattr(value, "__module__", "")):
            return self._spelled(value, depth, taken)

    def _spelled(self, value: Any, depth: int, taken: int) -> str:
        if inspect.ismethod(value):
            self._methods.add(value.__name__)
            return f"{self.spell(value.__self__, depth, taken)}.{value.__name__}"
        start, items, end = self._parts(value)
        comma = "," if isinstance(value, tuple) and len(items) == 1 else ""
        flat = (label + self.spell(item, taken=-sys.maxsize) for label, item in items)
        line = f"{start}{', '.join(flat)}{comma}{end}"
        if not items or len(_INDENT * depth + line) + taken < _WIDTH:
            return line
        inner, lines = _INDENT * (depth + 1), [""]
        for label, item in items:
            text = f"{label}{self.spell(item, depth + 1, len(label))},"
            is_word = isinstance(item, str) and not label
            if is_word and lines[-1] and len(inner + lines[-1] + text) < _WIDTH:
                lines[-1] += f" {text}"
            else:
                lines.append(text)
        return start + f"\n{inner}".join(lines) + f"\n{_INDENT * depth}{end}"

    def sources(self) -> tuple[str, str]:
        """The imports, and the definitions under their sections' headings."""
        while self._fill_classes():
            pass
        modules: dict[str, list[str]] = {}
        for key, section in self._sections.items():
            modules.setdefault(section, []).append(self._texts[key])
        return self._import_lines(), "\n\n\n".join(map(_section, modules, modules.values()))

    def _parts(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        if isinstance(value, Spelled):
            return value.text, [], ""
        if isinstance(value, partial):
            self._imports.setdefault("functools", set()).add("partial")
            return "partial(", [("", value.func), *_labelled(value.keywords)], ")"
        if dataclasses.is_dataclass(value):
            given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            defaults = {f.name: f.default for f in dataclasses.fields(value)}
            given = {name: each for name, each in given.items() if each != defaults[name]}
            kind = type(value)
            self._classes[self._need(kind.__module__, kind.__name__)].update(given)
            return f"{kind.__name__}(", _labelled(given), ")"
        if callable(value):
            return self._need(value.__module__, value.__name__)[1], [], ""
        if isinstance(value, dict):
            return "{", [(f"{key!r}: ", item) for key, item in value.items()], "}"
        if isinstance(value, tuple | list):
            start, end = "()" if isinstance(value, tuple) else "[]"
            return start, [("", item) for item in value], end
        return repr(value.item() if isinstance(value, np.generic) else value), [], ""

    def _need(self, module: str, name: str) -> Key:
        key, statement = (module, name), _statements(module)[name]
        if isinstance(statement, ast.ImportFrom) and statement.module:
            if statement.module.startswith(_PACKAGE):
                return self._need(statement.module, name)
            self._imports.setdefault(statement.module, set()).add(name)
        elif isinstance(statement, ast.Import):
            self._imports.setdefault("", set()).add(ast.unparse(statement))
        elif name in self._owners:
            assert self._owners[name] == key, f"{name} is in {module} and {self._owners[name][0]}"
        else:
            self._owners[name] = key
            self._sections[key] = module if module.startswith(self._home) else self._section
            if dataclasses.is_dataclass(getattr(sys.modules[module], name)):
                self._classes[key], self._texts[key] = set(), ""
                self._imports.setdefault("dataclasses", set()).add("dataclass")
            else:
                with self._within(module):
                    self._texts[key] = self._with_needs(module, _text(module, statement))
                if not isinstance(statement, ast.FunctionDef):  # it may be made of others
                    self._sections[key] = self._sections.pop(key)
        return key

    @contextmanager
    def _within(self, module: str) -> Iterator[None]:
        outer = self._section
        self._section = module if module.startswith(self._home) else outer
        yield
        self._section = outer

    def _with_needs(self, module: str, text: str) -> str:
        source = f"class _:\n{text}" if text.startswith(_INDENT) else text
        for name in _globals(symtable.symtable(source, module, "exec")):
            if name in _statements(module):
                self._need(module, name)
        return text

    def _fill_classes(self) -> bool:
        """Whether any has grown, which may call for more."""
        before = dict(self._texts)
        used = self._methods | {*re.findall(r"\.(\w+)", "\n".join(before.values()))}
        for key, given in list(self._classes.items()):
            with self._within(self._sections[key]):
                self._texts[key] = self._class(getattr(sys.modules[key[0]], key[1]), used | given)
        return self._texts != before

    def _class(self, kind: Any, used: set[str]) -> str:
        members = _members(kind)
        fields, methods = [], []
        for field in dataclasses.fields(kind):
            module, statement = members.pop(field.name)
            if field.name in used or field.default is dataclasses.MISSING:
                fields.append(_field(field, _lines(module)[statement.lineno - 1]))
        for name, (module, statement) in members.items():
            is_factory = isinstance(
                inspect.getattr_static(kind, name, 0), staticmethod | classmethod
            )
            if name in used and isinstance(statement, ast.FunctionDef) and not is_factory:
                methods.append(self._with_needs(module, _text(module, statement)))
            elif name in used and isinstance(constant := getattr(kind, name), int | float):
                fields.append(f"{_INDENT}{name} = {constant!r}")
        about = ast.get_docstring(_statements(kind.__module__)[kind.__name__], clean=False)  # type: ignore[arg-type]
        parts = [about and f'{_INDENT}"""{about}"""', "\n".join(fields), *methods]
        return f"@dataclass\nclass {kind.__name__}:\n" + "\n\n".join(filter(None, parts))

    def _import_lines(self) -> str:
        standard, others = list[str](), list[str]()
        for module, names in sorted(self._imports.items()):
            ordered = sorted(names)
            for line in [f"from {module} import {', '.join(ordered)}"] if module else ordered:
                (standard if line.split()[1] in sys.stdlib_module_names else others).append(line)
        return "\n".join([*standard, "", *others])


@dataclasses.dataclass(frozen=True)
class Spelled:
    """Stands in a value for a name that the caller defines."""

    text: str


def _labelled(keywords: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(f"{name}=", value) for name, value in keywords.items()]


def _section(module: str, texts: list[str]) -> str:
    heading = (sys.modules[module].__doc__ or "").splitlines()[0]
    texts = list(dict.fromkeys(texts))  # one line may define several names
    blocks = [text for text in texts if re.match("@|def |class ", text)]
    constants = [text for text in texts if text not in blocks]
    return "\n\n\n".join(["\n".join([f"# --- {heading}", *constants]), *blocks])


@cache
def _lines(module: str) -> list[str]:
    return inspect.getsource(sys.modules[module]).splitlines()


@cache
def _statements(module: str) -> dict[str, ast.stmt]:
    return _by_name(ast.parse("\n".join(_lines(module))).body)


def _by_name(body: list[ast.stmt]) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = statement
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            found |= {alias.asname or alias.name: statement for alias in statement.names}
        else:
            names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
            found |= {each.id: statement for each in names if isinstance(each.ctx, ast.Store)}
    return found


def _members(kind: type) -> dict[str, tuple[str, ast.stmt]]:
    found: dict[str, tuple[str, ast.stmt]] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith(_PACKAGE):
            definition: Any = _statements(base.__module__)[base.__name__]
            found |= {name: (base.__module__, s) for name, s in _by_name(definition.body).items()}
    return found


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced())
    for child in scope.get_children():
        yield from _globals(child)


def _field(field: dataclasses.Field[Any], line: str) -> str:
    """A dataclass needs an annotation, and an old Python evaluates only the plain ones."""
    kind = str(field.type).partition("[")[0]
    kind = kind if hasattr(builtins, kind) else "object"
    default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
    comment = "".join(line.partition("  # ")[1:])
    return f"{_INDENT}{field.name}: {kind}{default}{comment}"


def _text(module: str, statement: ast.stmt) -> str:
    """As it is written, less its annotations. The source is edited from the end, line by line."""
    decorators = getattr(statement, "decorator_list", [])
    first = min(each.lineno for each in [statement, *decorators])
    while _lines(module)[first - 2].lstrip().startswith("#"):
        first -= 1
    lines = _lines(module)[: statement.end_lineno]
    typed = (n for n in ast.walk(statement) if isinstance(n, ast.FunctionDef | ast.AnnAssign))
    for node in sorted(typed, key=lambda each: -each.lineno):
        row = node.lineno - 1
        if isinstance(node, ast.AnnAssign):
            start, stop = node.target.end_col_offset, node.annotation.end_col_offset
            lines[row] = lines[row][:start] + lines[row][stop:]
        else:
            last = (node.returns or node).end_lineno
            lines[row:last] = [f"{' ' * node.col_offset}def {node.name}({_parameters(node)}):"]
    return _FOR_CHECKERS.sub("", "\n".join(lines[first - 1 :]))


def _parameters(function: ast.FunctionDef) -> str:
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(function.args)
