import sys
from types import SimpleNamespace

import jax
import pytest

from jaxrl.runtime import notebook
from toys import KEY, tiny


@pytest.fixture
def shown(monkeypatch):
    """What a notebook's one output area has held."""
    texts = []

    def display(text, display_id):
        texts.append(text)
        return SimpleNamespace(update=texts.append)

    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(HTML=str, display=display))
    monkeypatch.setattr(notebook, "SECONDS", -1)
    return texts


def test_fit_and_sweep_draw_a_bar_and_take_it_away(shown):
    agent = tiny()
    agent.fit(agent.fit(KEY, 32), 64)
    assert shown[-2].endswith('max="4"></progress> 4 of 4 updates, return 3')
    runs = agent.sweep(KEY, 32, seeds=3)
    assert shown[0] == "compiling" and "6 of 6 updates" in shown[-2] and shown[-1] == ""
    assert repr(runs) == "Runs(3 of 3 seeds, 0 diverged)"


def test_an_agent_and_a_state_print_in_a_few_lines():
    agent = tiny("CartPole-v1")
    state = agent.init(KEY)
    assert repr(agent).startswith("Agent(CartPole, ActorCritic, stages=(PPO),")
    assert f"policy {2 * (4 + 1) * 8 + 3 * (8 + 1)};" in repr(state)
    for x in (agent, state, jax.eval_shape(lambda: state), jax.tree.map(lambda _: None, state)):
        assert len(repr(x).splitlines()) == 3 and len(repr(x)) < 400
