import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.runtime import litert
from edgeopt.runtime.remembering import RememberingRunner


def times(factor):
    b = Builder()
    return b.graph(b.mul(b.input((1, 4)), factor))


def test_only_the_same_graph_on_the_same_numbers_is_spared_a_run(monkeypatch):
    runs, run = [], litert.Session.run
    monkeypatch.setattr(litert.Session, "run", lambda *given: runs.append(1) or run(*given))
    graph, x = times(2), np.ones((1, 4), np.float32)
    RememberingRunner(graph, keeps=True)(x)[0][:] = 0  # its callers may change what they get

    assert (RememberingRunner(graph)(x.copy())[0] == 2).all() and len(runs) == 1
    assert (RememberingRunner(graph)(x + 1)[0] == 4).all() and len(runs) == 2
    assert (RememberingRunner(times(3))(x)[0] == 3).all() and len(runs) == 3
