"""One pass over some syntax: a digest that every Python agrees on, and the names that it uses.

The digest leaves out comments, docstrings and layout. No name is looked up here.
"""

import ast
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, Literal

from runfacts.model.canonical import new_hasher
from runfacts.pycode import words

# A dotted name. What an import binds starts with ":" and the module's name, as in (":..lib.money", "gross").
Path = tuple[str, ...]
# "later" is inside a function's body; "wiring" is inside an orchestrator's decorator.
When = Literal["now", "later", "wiring"]
# With the name go how and when it is used, and its first argument or subscript if that is a string.
Use = tuple[Path, Literal["read", "call", "write"], When, str | None]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_NOT_MEANING = ("ctx", "type_comment", "kind")


def digest_of(tokens: Iterable[str]) -> str:
    return new_hasher("blake3", "\0".join(tokens).encode(errors="backslashreplace")).hexdigest()


def path_of(node: Any, through: tuple[type, ...] = ()) -> Path:
    """Return the dotted name that an expression is, looking through calls or subscripts if asked."""
    names = []
    while (kind := type(node)) is ast.Attribute or kind in through:
        if kind is ast.Attribute:
            names.append(node.attr)
        node = node.func if kind is ast.Call else node.value
    return (node.id, *names[::-1]) if kind is ast.Name else ()


def parameters_of(arguments: ast.arguments) -> list[str]:
    given = (
        *arguments.posonlyargs,
        *arguments.args,
        *arguments.kwonlyargs,
        arguments.vararg,
        arguments.kwarg,
    )
    return [argument.arg for argument in given if argument]


def is_idle(node: Any) -> bool:
    """Tell whether a statement does nothing, as a docstring does."""
    return type(node) is ast.Pass or (type(node) is ast.Expr and type(node.value) is ast.Constant)


class Scan:
    """The digest of some nodes, and what they use and bind. A string among the nodes stands for itself."""

    def __init__(self, nodes: Iterable[object]) -> None:
        self.uses: set[Use] = set()  # of names that are not local to a function among the nodes
        self.binds: set[str] = set()
        self.imports: dict[str, list[Path]] = {}
        self.constants: set[object] = set()
        self.attributes: set[str] = set()
        self.keywords: set[str | None] = set()
        self.called: set[tuple[str, When]] = set()  # the last name of each callee
        self.given_context: set[Path] = set()  # callees that are handed the run's context
        self._shared: set[str] = set()  # declared global or nonlocal
        self._text: list[str] = []
        self._walk(nodes, "now")
        self.digest = digest_of(self._text)
        self._text.clear()

    def _walk(self, nodes: Iterable[object], when: When) -> None:
        stack: list[Any] = list(nodes)
        write, pop, push = self._text.append, stack.pop, stack.append
        while stack:
            node = pop()
            kind = type(node)
            if kind is ast.Name:
                write(node.id)
                if type(node.ctx) is ast.Load:
                    self.uses.add(((node.id,), "read", when, None))
                else:
                    self.binds.add(node.id)
            elif kind is ast.Constant:
                self.constants.add(value := node.value)
                write(f"={value:x}" if type(value) is int else f"'{value!a}")
            elif (special := _SPECIAL.get(kind)) is not None and special(self, node, when, stack):
                pass
            elif (fields := _FIELDS.get(kind)) is None:
                write(f"'{node}")
            else:
                shape = kind.__name__
                for field in fields:  # an empty one is left out, since later Pythons add some
                    value = getattr(node, field, None)
                    if type(value) is list:
                        if (
                            value := [item for item in value if not is_idle(item)]
                            if field == "body"
                            else value
                        ):
                            shape = f"{shape} {field}{len(value)}"
                            stack += value
                    elif value is not None:
                        shape = f"{shape} {field}"
                        push(value)
                write(shape)

    # Each of these returns true if it has dealt with the node's children itself.

    def _attribute(self, node: ast.Attribute, when: When, stack: list[Any]) -> bool:
        self.attributes.add(node.attr)
        return self._name(node, "read" if type(node.ctx) is ast.Load else "write", when, None)

    def _subscript(self, node: ast.Subscript, when: When, stack: list[Any]) -> bool:
        self._text.append("[]")
        stack.append(node.slice)
        if not self._name(node.value, "read" if type(node.ctx) is ast.Load else "write", when, node.slice):
            stack.append(node.value)
        return True

    def _call(self, node: ast.Call, when: When, stack: list[Any]) -> bool:
        callee, arguments, keywords = node.func, node.args, node.keywords
        if when == "wiring":
            keywords = [keyword for keyword in keywords if keyword.arg not in words.NOT_CODE]
        self._text.append(f"({len(arguments)},{len(keywords)})")
        self.called.add((str(getattr(callee, "attr", None) or getattr(callee, "id", "")), when))
        stack += arguments
        if keywords:
            stack += keywords
            self.keywords.update(keyword.arg for keyword in keywords)
            arguments = [*arguments, *(keyword.value for keyword in keywords if keyword.arg)]
        for argument in arguments:
            if type(argument) is ast.Name and argument.id in words.CONTEXTS:
                self.given_context.add(path_of(callee))
        # Any other keyword holds a value, which may be a secret, and must not be taken for a name.
        keys = [*node.args, *(keyword.value for keyword in keywords if keyword.arg in ("key", "name"))]
        is_update = getattr(callee, "attr", None) == "update"
        if not self._name(callee, "call", when, keys[0] if keys and not is_update else None):
            stack.append(callee)
        return True

    def _name(self, node: ast.expr, how: Any, when: When, key: Any) -> bool:
        if path := path_of(node):
            self._text.append(".".join(path))
            self.attributes.update(path[1:])
            is_text = type(key) is ast.Constant and type(key.value) is str
            self.uses.add((path, how, when, key.value if is_text else None))
        return bool(path)

    def _text_with_fields(self, node: ast.JoinedStr, when: When, stack: list[Any]) -> bool:
        """Pythons differ in where they split an f-string's text, and in whether they keep empty pieces."""
        for is_text, pieces in groupby(node.values, lambda piece: type(piece) is ast.Constant):
            if not is_text:
                stack += pieces
            elif text := "".join(getattr(piece, "value", "") for piece in pieces):
                stack.append(ast.Constant(text))
        self._text.append(f"f{len(stack)}")
        return True

    def _import(self, node: ast.Import | ast.ImportFrom, when: When, stack: list[Any]) -> bool:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            path: Path = (f":{alias.name if alias.asname else name}",)
            if isinstance(node, ast.ImportFrom):
                path = (f":{'.' * node.level}{node.module or ''}", alias.name)
            self.imports.setdefault(name, []).append(path)
            self.binds.add(name)
        return False

    def _update(self, node: ast.AugAssign, when: When, stack: list[Any]) -> None:
        if type(node.target) is ast.Name:
            self.uses.add(((node.target.id,), "read", when, None))

    def _declaration(self, node: ast.Global | ast.Nonlocal, when: When, stack: list[Any]) -> None:
        self._shared.update(node.names)

    def _handler(self, node: ast.ExceptHandler, when: When, stack: list[Any]) -> None:
        self.binds.update(filter(None, [node.name]))

    def _definition(self, node: Any, when: When, stack: list[Any]) -> bool:
        body = [node.body] if type(node) is ast.Lambda else [part for part in node.body if not is_idle(part)]
        decorators, name = getattr(node, "decorator_list", ()), getattr(node, "name", "")
        self._text.append(f"{type(node).__name__} {name} {len(decorators)} {len(body)}")
        self.binds.update([name] if name else [])
        for decorator in decorators:  # `@task` is `@task()`, so that a keyword that is no code adds nothing
            is_wiring = not words.BUILDERS.isdisjoint(path_of(decorator, (ast.Call,))[-2:])
            is_bare = is_wiring and type(decorator) is not ast.Call
            self._walk(
                [ast.Call(decorator, [], []) if is_bare else decorator], "wiring" if is_wiring else when
            )
        if type(node) is ast.ClassDef:
            self._walk([*node.bases, *node.keywords], when)
            self._inside(body, when, None)
        else:
            self._walk([node.args, getattr(node, "returns", None)], when)
            self._inside(body, "later", parameters_of(node.args))
        return True

    def _comprehension(self, node: Any, when: When, stack: list[Any]) -> bool:
        self._text.append(f"{type(node).__name__} {len(node.generators)}")
        stack.append(node.generators[0].iter)  # which is outside the comprehension's own names
        first, *others = node.generators
        made = (node.key, node.value) if type(node) is ast.DictComp else (node.elt,)
        self._inside([*made, first.target, first.is_async, len(first.ifs), *first.ifs, *others], when, [])
        return True

    def _inside(self, nodes: list[Any], when: When, parameters: list[str] | None) -> None:
        """Walk a scope, and keep the uses of what is not its own. A class's names hide nothing."""
        outer = self.uses, self.binds, self.imports, self._shared
        self.uses, self.binds, self.imports, self._shared = set(), set(), {}, set()
        self._walk(nodes, when)
        uses, binds, imports, shared = self.uses, self.binds, self.imports, self._shared
        self.uses, self.binds, self.imports, self._shared = outer
        local = () if parameters is None else binds.union(parameters) - shared
        self.uses.update([use for use in uses if use[0][0] not in local])
        self.uses.update(((name,), "write", when, None) for name in shared & binds)
        for path, how, time, key in uses if imports else ():
            self.uses.update((source + path[1:], how, time, key) for source in imports.get(path[0], ()))


def _kinds(base: type[ast.AST]) -> list[type[ast.AST]]:
    return [base, *(kind for child in base.__subclasses__() for kind in _kinds(child))]


_FIELDS = {kind: [field for field in kind._fields if field not in _NOT_MEANING] for kind in _kinds(ast.AST)}
_SPECIAL: dict[type, Callable[[Scan, Any, When, list[Any]], bool | None]] = {
    ast.Attribute: Scan._attribute,
    ast.Subscript: Scan._subscript,
    ast.Call: Scan._call,
    ast.JoinedStr: Scan._text_with_fields,
    ast.AugAssign: Scan._update,
    ast.ExceptHandler: Scan._handler,
    **dict.fromkeys((ast.Import, ast.ImportFrom), Scan._import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Scan._declaration),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda), Scan._definition),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), Scan._comprehension),
}
