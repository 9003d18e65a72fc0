"""Which variables statements read and write, and which are live: may be read before a write."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from weavepy.compiler.syntax.trees import Statements

Names = frozenset[str]
NONE: Names = frozenset()
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Loop = ast.For | ast.While


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """All nodes but those inside the functions and classes that are defined here."""
    pending = list(roots)[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
            pending += list(ast.iter_child_nodes(node))[::-1]


def parameter_names(arguments: ast.arguments) -> list[str]:
    listed = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
    return [x.arg for x in (*listed, arguments.vararg, arguments.kwarg) if x]


def reads(*nodes: ast.AST) -> Names:
    return NONE.union(*map(_reads, nodes))


def _reads(node: ast.AST) -> Names:
    match node:
        case ast.Name(name):
            return NONE if isinstance(node.ctx, ast.Store) else frozenset([name])
        case ast.AugAssign(ast.Name(name), _, value):
            return _reads(value) | {name}
        case ast.Nonlocal(names):
            return frozenset(names)
        case ast.Lambda(arguments, body):
            return _reads(arguments) | _reads(body).difference(parameter_names(arguments))
        case ast.FunctionDef(_, arguments, block) | ast.AsyncFunctionDef(_, arguments, block):
            outer = reads(*(x for x in own_nodes(*block) if isinstance(x, ast.Nonlocal)))
            inside = reads(*block).difference(parameter_names(arguments), writes(*block)) | outer
            return inside | reads(*(x for x in ast.iter_child_nodes(node) if x not in block))
    found = reads(*ast.iter_child_nodes(node))
    if isinstance(node, COMPREHENSIONS):
        own = writes(*(x.target for x in node.generators))
        return found - own | _reads(node.generators[0].iter)
    return found


def writes(*roots: ast.AST) -> Names:
    """What is assigned, defined, imported or deleted."""
    found: set[str] = set()
    private: set[ast.AST] = set()
    for node in own_nodes(*roots):
        match node:
            case ast.comprehension(target):
                private.update(ast.walk(target))
            case ast.Name(name) if not isinstance(node.ctx, ast.Load) and node not in private:
                found.add(name)
            case ast.alias(name, other):
                found.add(other or name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
                found.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                found.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.add(name)
    return frozenset(found)


def _surely_written(*targets: ast.expr) -> Names:
    nested = (x.elts for x in targets if isinstance(x, ast.Tuple | ast.List))
    names = frozenset(x.id for x in targets if isinstance(x, ast.Name))
    return names.union(*(_surely_written(*items) for items in nested))


class After(NamedTuple):
    """What is live once some statements are left: at their end, by `break` and by `continue`.

    The variables of `always` may be read at any time, by a closure or after an exception.
    """

    end: Names = NONE
    broken: Names = NONE
    continued: Names = NONE
    always: Names = NONE


def live_before(
    statements: Statements, after: After, record: dict[ast.AST, Names] | None = None
) -> Names:
    """`record` gets the same for each statement inside, and for each loop's target or test."""
    live = after.end | after.always
    for statement in reversed(statements):
        live = _live_before(statement, after._replace(end=live), record) | after.always
        if record is not None:
            record[statement] = live
    return live


def _live_before(node: ast.stmt, after: After, record: dict[ast.AST, Names] | None) -> Names:
    match node:
        case ast.Break():
            return after.broken
        case ast.Continue():
            return after.continued
        case ast.Return() | ast.Raise():
            return _reads(node)
        case ast.Assign(targets):
            return after.end - _surely_written(*targets) | _reads(node)
        case ast.If(test, body, orelse):
            arms = live_before(body, after, record) | live_before(orelse, after, record)
            return arms | _reads(test)
        case ast.For() | ast.While():
            inside = inside_loop(node, after)
            if record is not None:
                record[head_of(node)] = inside.end
                live_before(node.body, inside, record)
                live_before(node.orelse, after, record)
            return inside.end | (_reads(node.iter) if isinstance(node, ast.For) else NONE)
    jumps = any(isinstance(x, ast.Break | ast.Continue) for x in own_nodes(node))
    return after.end | _reads(node) | (after.broken | after.continued if jumps else NONE)


def head_of(loop: Loop) -> ast.expr:
    return loop.target if isinstance(loop, ast.For) else loop.test


def inside_loop(loop: Loop, after: After) -> After:
    """For its body. What is live around the loop adds nothing new, so one round finds all."""
    body = live_before(loop.body, After(broken=after.end, always=after.always))
    own = _surely_written(loop.target) if isinstance(loop, ast.For) else NONE
    head = body - own | _reads(head_of(loop)) | live_before(loop.orelse, after)
    return After(head, after.end, head, after.always)


def inside_other(node: ast.stmt, after: After) -> After:
    """For the blocks of `try`, `with` and `match`, which may be left at any point."""
    blocks = node.body if isinstance(node, ast.Try | ast.With) else []
    observed = reads(*(x for x in ast.iter_child_nodes(node) if x not in blocks))
    return after._replace(
        always=after.end | after.broken | after.continued | after.always | observed
    )
