"""Rules, and the engine that applies them until none fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from edgeopt.ir.builder import Builder
from edgeopt.ir.check import BrokenGraphError
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Node, Value
from edgeopt.ir.pattern import Match, P, matches

Replace = Callable[..., Value | Sequence[Value] | None]

_MAX_SWEEPS = 100  # more can only mean that the rules undo one another

# A pass is a plain function from graph to graph, so its rules' reasons leave by this side door.
_HEARD: ContextVar[list[tuple[str, str]]] = ContextVar("declines")


class Decline(Exception):
    """Raised by a rule that leaves a node of the kind that it is for. Its text says why."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Decline(otherwise)


def note_decline(layer: str, reason: str) -> None:
    """For a pass that decides outside any rule."""
    _HEARD.get([]).append((layer, reason))


@contextmanager
def hearing_declines() -> Iterator[list[tuple[str, str]]]:
    """Gathers the layers that are declined meanwhile, each with its reason."""
    token = _HEARD.set([])
    try:
        yield _HEARD.get()
    finally:
        _HEARD.reset(token)


@dataclass(frozen=True)
class RewriteRule:
    pattern: P
    replace: Replace
    shared: bool


def rule(
    pattern: P | str | Collection[str], shared: bool = False
) -> Callable[[Replace], RewriteRule]:
    """Make a rule of `replace(b, node, **bindings)`, which builds the node's new outputs.

    It declines by returning None, or by raising `Decline` where a user would ask why. A bare op
    matches with or without a fused activation. A match whose inner values are also used elsewhere
    is skipped, unless `shared` allows it.
    """
    root = pattern if isinstance(pattern, P) else P(pattern, fused=True)
    return lambda function: RewriteRule(root, function, shared)


def apply_rules(graph: Graph, *rules: RewriteRule, once: bool = False) -> Graph:
    """The rewritten graph, or the same object if no rule fitted.

    A replacement takes over the old value, with its name, type and scale, so a tensor can be
    followed through any number of passes. `once` leaves what the rules build unexamined.
    """
    for _ in range(_MAX_SWEEPS):
        if not any(node.op in rule.pattern.ops for node in graph.nodes for rule in rules):
            return graph
        editor = Editor(graph)
        swept = editor.sweep(rules)
        if swept is graph or once:
            for node, reason in editor.declined.items():
                note_decline(node.layer, reason)
            return swept
        graph = swept
    raise BrokenGraphError("the rules never stop rewriting one another's results")


class Editor(Builder):
    """The builder that rules get. It knows the graph as rewritten up to the current node."""

    def __init__(self, graph: Graph) -> None:
        # A learned range outlives its value, and must not pass to a new one of that name.
        super().__init__([*graph.values, *graph.source.ranges])
        self.original = graph
        self.declined: dict[Node, str] = {}
        self._producers: dict[Value, Node] = {}
        self._uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._uses.update(graph.outputs)
        self._aliases: dict[Value, Value] = {}  # old value -> one that already existed
        self._renamed: dict[Value, Value] = {}  # existing value -> the graph output it becomes

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def uses(self, value: Value) -> int:
        """How often it is read, counting being an output of the graph."""
        return self._uses[value]

    def sweep(self, rules: Sequence[RewriteRule]) -> Graph:
        changed = False
        for old in self.original.nodes:
            node = substitute(old, self._aliases)
            if any(self._try(rule, node) for rule in rules if node.op in rule.pattern.ops):
                changed = True
                self.declined.pop(node, None)
            else:
                self.nodes.append(node)
                self._producers.update(dict.fromkeys(node.outputs, node))
        if not changed:
            return self.original
        return self.original.with_nodes(self.nodes).substitute(self._renamed).without_dead_nodes()

    def _try(self, rule: RewriteRule, node: Node) -> bool:
        for match in matches(rule.pattern, node, self.producer):
            if not rule.shared and self._escapes(match):
                continue
            self.layer, start = node.layer, len(self.nodes)
            try:
                result = rule.replace(self, node, **match.bindings)
            except Decline as reason:
                self.declined.setdefault(node, str(reason))
                result = None
            built, self.nodes[start:] = self.nodes[start:], []
            results = [result] if isinstance(result, Value) else result
            if results is not None and self._commit(node, built, results):
                return True
        return False

    def _escapes(self, match: Match) -> bool:
        inside = Counter(value for node in set(match.nodes) for value in node.inputs)
        inner = (value for node in match.nodes[1:] for value in node.outputs)
        return any(self._uses[value] > inside[value] for value in inner)

    def _commit(self, node: Node, built: list[Node], results: Sequence[Value]) -> bool:
        fresh = {value for new in built for value in new.outputs}
        taken_over: dict[Value, Value] = {}
        aliases: dict[Value, Value] = {}
        for old, new in zip(node.outputs, results, strict=True):
            if new.shape != old.shape:
                raise BrokenGraphError(f"{node}: a rule put {new} in the place of {old}")
            if new in fresh and new not in taken_over:
                taken_over[new] = old
            else:
                aliases[old] = taken_over.get(new, new)
        outputs = {new: old for old, new in aliases.items() if old in self.original.outputs}
        if not all(map(self.can_become_output, outputs)):
            return False
        self._renamed.update(outputs)
        self._aliases.update(aliases)
        for old, new in aliases.items():
            self._uses[new] += self._uses.pop(old, 0)
        for new_node in built:
            self.nodes.append(final := replace(substitute(new_node, taken_over), version=None))
            self._producers.update(dict.fromkeys(final.outputs, final))
            self._uses.update(final.inputs)
        self._release(node)
        return True

    def can_become_output(self, value: Value) -> bool:
        """An output keeps its name, so it cannot merge with an input or another output."""
        is_output = value in self.original.outputs or value in self._renamed
        return value in self._producers and not is_output

    def _release(self, node: Node) -> None:
        """Stop counting the reads of a replaced node, and of those that only fed it."""
        dead = [node]
        while dead:
            for value in dead.pop().inputs:
                self._uses[value] -= 1
                producer = self.producer(value)
                if producer and not any(self._uses[output] for output in producer.outputs):
                    dead.append(producer)
