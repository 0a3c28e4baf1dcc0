"""Syntax tree to text. Parsing the text gives an equal tree."""

from collections.abc import Iterable

from diffpc_dsl import syntax


def unparse(node: syntax.Node) -> str:
    match node:
        case syntax.Number(value):
            return repr(value)
        case syntax.Name(text):
            return text
        case syntax.List(items):
            return f"[{_commas(items)}]"
        case syntax.Argument(name, value):
            return f"{name.text}={unparse(value)}" if name else unparse(value)
        case syntax.Call(function, arguments):
            return f"{function.text}({_commas(arguments)})"
        case syntax.Sum(terms):
            return " + ".join(_grouped(term, syntax.Sum) for term in terms)
        case syntax.Product(factors):
            return " * ".join(_grouped(each, syntax.Sum, syntax.Product) for each in factors)
        case syntax.Declaration(keyword, name, value, bounds, options):
            binder = ":" if keyword.word in syntax.SHAPE_KEYWORDS else " ="
            head = f"{keyword.text} {name.text}{binder} {unparse(value)}"
            if bounds:
                head += f" in {unparse(bounds)}"
            return f"{head}, {_commas(options)}" if options else head
        case syntax.Setting(keyword, arguments):
            return f"{keyword.text} {_commas(arguments)}".rstrip()
        case syntax.Program(statements):
            return "".join(f"{unparse(statement)}\n" for statement in statements)
    raise TypeError(f"{type(node).__name__} is not part of a program")


def _grouped(node: syntax.Node, *kinds: type) -> str:
    return f"({unparse(node)})" if isinstance(node, kinds) else unparse(node)


def _commas(nodes: Iterable[syntax.Node]) -> str:
    return ", ".join(map(unparse, nodes))
