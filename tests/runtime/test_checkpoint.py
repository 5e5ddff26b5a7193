import shutil

import numpy as np
import pytest

from jaxrl import InputError
from jaxrl.runtime import checkpoint
from toys import KEY, Target, assert_trees_close, tiny


@pytest.fixture(scope="module")
def agent():
    return tiny("CartPole-v1", "ppo", True, True)


@pytest.fixture
def saved(agent, tmp_path):
    state, _ = agent.train(agent.init(KEY, 1e3), 2)
    agent.save(tmp_path, state)
    return state


def test_a_loaded_run_goes_on_bit_for_bit(agent, saved, tmp_path):
    assert_trees_close(agent.train(agent.load(tmp_path), 2), agent.train(saved, 2))


@pytest.mark.learns
def test_an_agent_learns_is_saved_and_learns_on(tmp_path):
    agent = tiny(Target(), num_envs=16, learning_rate=0.01)
    half = agent.fit(agent.init(KEY, 6400), 3200)
    agent.save(tmp_path, half)
    whole = agent.fit(agent.load(tmp_path), 6400)
    assert whole.updates == 100
    assert agent.evaluate(whole, KEY, greedy=False).mean() > 2.9  # of 3; untrained, about 1.5


def test_the_last_two_saves_are_kept_and_other_files_spared(agent, saved, tmp_path):
    (tmp_path / "7").mkdir()
    agent.save(tmp_path, saved)
    agent.save(tmp_path, agent.train(saved, 2)[0])
    assert agent.load(tmp_path).updates == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["7", "save-1", "save-2"]


def test_another_agents_checkpoint_is_refused(agent, saved, tmp_path):
    with pytest.raises(InputError, match="saved by another agent"):
        agent.set({"network.gru": 5}).load(tmp_path)


def test_a_later_format_is_refused(agent, saved, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "FORMAT", 99)
        agent.save(tmp_path, saved)
    with pytest.raises(InputError, match="has format 99"):
        agent.load(tmp_path)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_flipped_bit_in_any_file_opens_the_save_before(tmp_path):
    for value in (1, 2):
        checkpoint.save(tmp_path, {"weights": np.arange(999.0) * value}, note=value)
    (tmp_path / "save-1" / ".DS_Store").write_text("a file manager's own file is no damage")
    assert checkpoint.read(tmp_path)[0]["note"] == 2
    for path in [x for x in (tmp_path / "save-1").rglob("[!.]*") if x.is_file()]:
        flip_a_bit(path)
        with pytest.warns(UserWarning, match="save-1 is damaged"):
            assert checkpoint.read(tmp_path)[1]["weights"].tolist() == list(range(999))
        flip_a_bit(path)


def test_a_damaged_save_displaces_no_sound_one_and_alone_is_refused(tmp_path):
    tree = {"weights": np.ones(3)}
    checkpoint.save(tmp_path, tree)
    checkpoint.save(tmp_path, tree)
    flip_a_bit(tmp_path / "save-1" / "_METADATA")
    (tmp_path / "save-2.draft").mkdir()  # as a kill leaves it
    checkpoint.save(tmp_path, tree)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["save-0", "save-2"]
    shutil.rmtree(tmp_path / "save-0")
    flip_a_bit(tmp_path / "save-2" / "_METADATA")
    with pytest.raises(InputError, match="save-2 is damaged"):
        checkpoint.read(tmp_path)


def test_a_save_without_checksums_opens_and_any_damage_is_named(agent, saved, tmp_path):
    agent.save(tmp_path, saved.replace(stopped=True))
    (tmp_path / "save-1" / checkpoint.CHECKSUMS).unlink()
    assert agent.load(tmp_path).stopped
    (tmp_path / "save-1" / "_CHECKPOINT_METADATA").unlink()
    with pytest.raises(InputError, match="save-1 is damaged"):
        agent.load(tmp_path)


def test_fit_refuses_a_state_of_another_size(agent, saved):
    with pytest.raises(InputError, match="has 4 environments, not num_envs=8"):
        agent.set({"num_envs": 8}).fit(saved, 1e3)


def test_an_empty_folder_is_reported(agent, tmp_path):
    with pytest.raises(InputError, match="holds no checkpoint"):
        agent.load(tmp_path)


@pytest.mark.parametrize(
    "name", ["run[1]", "Drive [work]/run", "a*b?c", "50% {x} #1", "a\\b", "é 日本", "x.__lock"]
)
def test_any_legal_path_works(agent, saved, tmp_path, name):
    for _ in range(3):
        agent.save(tmp_path / name, saved)
    assert_trees_close(agent.load(tmp_path / name), saved)


def test_a_save_that_would_not_open_counts_for_nothing(agent, saved, tmp_path, monkeypatch):
    import orbax.checkpoint as ocp

    handler = ocp.StandardCheckpointHandler
    agent.save(folder := tmp_path / "run[1]", saved)
    with monkeypatch.context() as broken, pytest.raises(OSError, match="did not open again"):
        init = handler.__init__  # left to itself, Orbax loses the arrays under such a name
        broken.setattr(handler, "__init__", lambda self, use_ocdbt: init(self))
        agent.save(folder, saved)
    assert [path.name for path in folder.iterdir()] == ["save-0"]
    assert_trees_close(agent.load(folder), saved)


def test_a_url_is_no_folder(agent, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="gs://… is a URL"):
        agent.save("gs://bucket/run", saved)
    assert not (tmp_path / "gs:").exists()
