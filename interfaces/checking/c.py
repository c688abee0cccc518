"""The C library's interface, from its header.

bindings/c/tests/c shows that the header is current, and that the libraries export just its
functions.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pycparser import c_ast, c_generator, c_parser  # type: ignore[import-untyped]

from .tools import ROOT, output_of

HEADER = ROOT / "bindings/c/include/selvedge.h"
# Each release changes their values.
VERSIONS = {"SELVEDGE_VERSION", "SELVEDGE_VERSION_NUMBER"}


def _walk(node: c_ast.Node) -> Iterator[c_ast.Node]:
    yield node
    for _, child in node.children():
        yield from _walk(child)


def _parse() -> list[c_ast.Node]:
    """The parser cannot read the system's headers, and needs only the names of their types."""
    source = re.sub(r"(?m)^#include .*", "", HEADER.read_text())
    source = output_of("cc", "-E", "-P", "-", given=source)
    borrowed = set(re.findall(r"\b(?!selvedge_)\w+_t\b", source))
    stand_ins = "".join(f"typedef int {name};" for name in borrowed)
    return list(c_parser.CParser().parse(stand_ins + source).ext[len(borrowed) :])


def _text(declaration: c_ast.Node) -> str:
    """Without parameters' names, which no caller depends on."""
    for parameters in _walk(declaration):
        if isinstance(parameters, c_ast.ParamList):
            for part in _walk(parameters):
                if isinstance(part, c_ast.TypeDecl):
                    part.declname = None
    return " ".join(c_generator.CGenerator().visit(declaration).split())


def _held_by_value(declarations: list[c_ast.Node]) -> set[str]:
    """A struct that is passed, returned or embedded cannot grow, even at its end."""
    nodes = (node for declaration in declarations for node in _walk(declaration))
    holders = (c_ast.Decl, c_ast.FuncDecl, c_ast.ArrayDecl)
    types = (node.type for node in nodes if isinstance(node, holders))
    plain = (it.type for it in types if isinstance(it, c_ast.TypeDecl))
    return {it.names[0] for it in plain if isinstance(it, c_ast.IdentifierType)}


def _evaluate(expressions: dict[str, str]) -> Iterator[str]:
    """Gives each label with the value that the compiler finds for its expression."""
    program = """#include <stdio.h>
        #define SHOW(x) ((x) < 0 ? printf("%lld\\n", (long long)(x)) \\
                                 : printf("%llu\\n", (unsigned long long)(x)))
        int main(void) {"""
    program += "".join(f"SHOW({expression});" for expression in expressions.values()) + "}"
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "values")
        output_of("cc", "-include", HEADER, "-x", "c", "-o", built, "-", given=program)
        values = output_of(built).split()
    return (f"{label} {value}" for label, value in zip(expressions, values, strict=True))


def promises() -> Iterator[str]:
    macros = set(re.findall(r"#define (SELVEDGE_\w+) \S", output_of("cc", "-E", "-dM", HEADER)))
    yield from (f"#define {name}" for name in macros & VERSIONS)
    expressions = {f"#define {name}": name for name in macros - VERSIONS}

    declarations = _parse()
    fixed = _held_by_value(declarations)
    for declaration in declarations:
        struct = declaration.type.type if isinstance(declaration, c_ast.Typedef) else None
        if not isinstance(struct, c_ast.Struct) or not struct.decls:
            yield _text(declaration)
            continue
        name = struct.name
        for field in struct.decls:
            expressions[f"struct {name}: {_text(field)} at"] = f"offsetof({name}, {field.name})"
        if name in fixed:
            expressions[f"struct {name}: size"] = f"sizeof({name})"
    yield from _evaluate(expressions)
