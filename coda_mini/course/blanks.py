"""The `...` that a stub leaves for the learner to fill in."""

import ast
import textwrap


def has_blank(source: str) -> bool:
    """Whether code still has a `...` to fill in: alone on a line, assigned or returned. `x[..., 0]` is no blank."""
    try:
        tree = ast.parse(textwrap.dedent(source))
    except (SyntaxError, ValueError):  # the second for a NUL or half a surrogate pair
        return False
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Expr | ast.Assign | ast.Return))
    return any(_is_blank(statement.value) for statement in statements)


def _is_blank(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Tuple | ast.List):
        return any(map(_is_blank, value.elts))
    if isinstance(value, ast.Dict):
        return any(map(_is_blank, value.values))
    return isinstance(value, ast.Constant) and value.value is ...
