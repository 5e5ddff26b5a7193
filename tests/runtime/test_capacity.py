import sys

import jax
import pytest

from jaxrl import InputError
from jaxrl.runtime import capacity, parallel
from jaxrl.runtime.plan import Plan
from jaxrl.runtime.slots import Slots
from toys import KEY, tiny


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limits")
@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/task", "job/memory.max"), ("4:memory:/job/task", "memory/memory.limit_in_bytes")],
)
def test_the_limit_is_the_least_that_is_set_for_the_process(tmp_path, monkeypatch, line, file):
    import resource

    files = {"cgroup": f"1:cpu:/\n{line}\n", "job/task/memory.max": "max\n", file: "3000000\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(capacity, "_OWN", tmp_path)
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    assert capacity.host_limit() == 3e6
    monkeypatch.setattr(capacity, "_reserved", lambda: 8_000_000)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (9_000_000, resource.RLIM_INFINITY))
    assert capacity.host_limit() == 1e6


def test_slots_that_are_saved_need_room_for_three_more_copies(monkeypatch):
    agent, mesh = tiny("CartPole-v1", "dqn"), parallel.mesh(jax.devices()[:1])
    plan, runs = Plan([agent], KEY, 8), list(range(8))
    state = capacity.of_tree(jax.eval_shape(agent.init, KEY))
    monkeypatch.setattr(capacity, "host_limit", lambda: 10 * state)
    assert Slots(plan, runs, None, mesh, teams=1).width == 8
    assert Slots(plan, runs, None, mesh, teams=1, saved=True).width == 2
    with pytest.raises(InputError, match="3 slots need at least"):
        Slots(plan, runs, 3, mesh, teams=1, saved=True)
