"""Lets mkdocstrings describe a class's fields, by their `setting` or their comments."""

import ast
import itertools

import griffe


class Fields(griffe.Extension):
    def on_attribute_instance(self, *, node: ast.AST, attr: griffe.Attribute, **_: object) -> None:
        if not isinstance(node, ast.AnnAssign) or attr.docstring:
            return
        lines = attr.module.lines
        above = itertools.takewhile(_is_comment, reversed(lines[: node.lineno - 1]))
        comments = [line.strip(" #") for line in above][::-1]
        parts = [lines[node.end_lineno - 1].partition("  # ")[2], *comments]
        if isinstance(call := node.value, ast.Call) and ast.unparse(call.func) == "setting":
            given = {x.arg: x.value.value for x in call.keywords if type(x.value) is ast.Constant}
            unit = f" ({given['unit']})" if "unit" in given else ""
            parts = [given.get("help", "") + unit]
            attr.value = ast.unparse(call.args[0])
        elif isinstance(call, ast.Call) and ast.unparse(call.func) == "struct.field":
            defaults = (ast.unparse(x.value) for x in call.keywords if x.arg == "default")
            attr.value = next(defaults, None)
        if text := " ".join(filter(None, parts)):
            attr.docstring = griffe.Docstring(text, parent=attr)

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        """Flax makes dataclasses of these, so their fields are their arguments."""
        if cls.path.split(".")[1] in ("distributions", "networks"):
            name = griffe.ExprName("dataclasses.dataclass")
            cls.decorators.append(griffe.Decorator(name, lineno=None, endlineno=None))

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        """Our stages, networks and worlds promise no methods but those of their protocol."""
        if cls.path.split(".")[1] in ("stages", "networks", "envs"):
            for name, member in list(cls.members.items()):
                if isinstance(member, griffe.Function) and name != "__init__":
                    cls.del_member(name)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")
