"""Get a trained vision model onto a Coral Edge TPU, and know what it cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeopt.version import __version__ as __version__

# Each name is imported on first use, so that `import edgeopt` and `edgeopt --help` stay instant.
_HOMES = {
    "load": "api.loading",
    "Result": "api.result",
    "rewrite": "api.rewriting",
    "Rewrite": "api.rewriting",
    "analyze": "api.analyzing",
    "Analysis": "api.analyzing",
    "evaluate": "api.evaluating",
    "Evaluation": "api.evaluating",
    "convert": "api.converting",
    "TargetCheck": "api.callback",
    "TargetWarning": "errors",
    "EdgeoptError": "errors",
    "DataError": "errors",
    "ModelError": "errors",
    "Preprocess": "data.preprocess",
    "Builder": "ir.builder",
    "Graph": "ir.graph",
    "Node": "ir.node",
    "Value": "ir.node",
    "Op": "ir.ops.names",
    "Const": "ir.pattern",
    "P": "ir.pattern",
    "apply_rules": "ir.rewrite",
    "Decline": "ir.rewrite",
    "rule": "ir.rewrite",
    "Context": "passes.base",
    "Pass": "passes.base",
    "exact": "passes.base",
    "close": "passes.base",
    "lossy": "passes.base",
}

if TYPE_CHECKING:
    from edgeopt.api.analyzing import Analysis as Analysis
    from edgeopt.api.analyzing import analyze as analyze
    from edgeopt.api.callback import TargetCheck as TargetCheck
    from edgeopt.api.converting import convert as convert
    from edgeopt.api.evaluating import Evaluation as Evaluation
    from edgeopt.api.evaluating import evaluate as evaluate
    from edgeopt.api.loading import load as load
    from edgeopt.api.result import Result as Result
    from edgeopt.api.rewriting import Rewrite as Rewrite
    from edgeopt.api.rewriting import rewrite as rewrite
    from edgeopt.data.preprocess import Preprocess as Preprocess
    from edgeopt.errors import DataError as DataError
    from edgeopt.errors import EdgeoptError as EdgeoptError
    from edgeopt.errors import ModelError as ModelError
    from edgeopt.errors import TargetWarning as TargetWarning
    from edgeopt.ir.builder import Builder as Builder
    from edgeopt.ir.graph import Graph as Graph
    from edgeopt.ir.node import Node as Node
    from edgeopt.ir.node import Value as Value
    from edgeopt.ir.ops.names import Op as Op
    from edgeopt.ir.pattern import Const as Const
    from edgeopt.ir.pattern import P as P
    from edgeopt.ir.rewrite import Decline as Decline
    from edgeopt.ir.rewrite import apply_rules as apply_rules
    from edgeopt.ir.rewrite import rule as rule
    from edgeopt.passes.base import Context as Context
    from edgeopt.passes.base import Pass as Pass
    from edgeopt.passes.base import close as close
    from edgeopt.passes.base import exact as exact
    from edgeopt.passes.base import lossy as lossy
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgeopt' has no attribute {name!r}")
        return getattr(import_module(f"edgeopt.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
