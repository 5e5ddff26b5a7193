import jax
import numpy as np
import pandas as pd
import pytest

from jaxrl import InputError, envs
from jaxrl.envs.maze import generate_maze, read_maze
from jaxrl.envs.maze.environment import Walk
from toys import KEY

HOOK = """1,1,1,1,1
1,-1,0,0,1
1,1,1,0,1
1,99,0,0,1
1,1,1,1,1
"""


def saved(folder, text):
    (path := folder / "maze.csv").write_text(text, "utf-8", newline="")
    return path


def published(shared, size, map_no):
    return read_maze(shared / f"data/maze/{size}_{size}/{map_no:03}.csv")


def test_corners_and_goals_are_the_authors(shared):
    for size, map_no, corners, goal in pd.read_csv(shared / "data/maze/corners.csv").to_numpy():
        layout = published(shared, size, map_no)
        assert (layout.corners, layout.goal + 1) == (corners, goal)


def test_the_authors_paths_pass_their_corners(shared):
    for path in pd.read_csv(shared / "data/maze/paths.csv").itertuples():
        layout = published(shared, path.size, path.map_no)
        corners = [layout.start]
        for letter in path.actions:
            corners.append(layout.moves[corners[-1], "WNES".index(letter)])
        assert ":".join(str(corner + 1) for corner in corners) == path.corners
        assert ":".join(f"{r} {c}" for r, c in layout.places[corners]) == path.cells


@pytest.mark.parametrize(
    ("late", "letters", "rewards"), [(False, "NESW", [-1, 0, 0, 10]), (True, "ESWW", [0, 0, 0, 10])]
)
def test_a_wall_costs_and_the_goal_ends_the_round(tmp_path, late, letters, rewards):
    env = Walk([read_maze(saved(tmp_path, HOOK))])
    params = env.default_params.replace(late_goal=late)
    (_, state), found = env.reset_env(KEY, params), []
    for letter in letters:
        obs, state, reward, ended, _ = env.step_env(KEY, state, "WNES".index(letter), params)
        found.append((reward, ended))
    assert found == list(zip(rewards, [False, False, False, True], strict=True))
    assert obs.tolist() == np.eye(32)[2].tolist()


@pytest.mark.parametrize("size", [5, 7, 11, 21])
def test_a_generated_maze_is_a_spanning_tree_with_its_goal_farthest(size):
    generator, cells = np.random.default_rng(size), (size // 2) ** 2
    for layout in (generate_maze(size, generator) for _ in range(10)):
        assert (layout.grid != 1).sum() == cells + cells - 1 and layout.grid[1, 1] == -1
        reach = np.eye(layout.corners, dtype=bool)[layout.start]
        while not reach.all():  # a flood from the start comes to the goal last
            assert not reach[layout.goal] and not reach[layout.moves[reach]].all()
            reach[layout.moves[reach]] = True


def test_many_mazes_show_a_picture_and_are_scored_on_others():
    env, params = envs.make("Maze", size=7, mazes=30)
    start = jax.jit(jax.vmap(env.reset, (0, None)))
    pictures = [
        start(jax.random.split(KEY, 500), p)[0] for p in (params, env.evaluation_params(params))
    ]
    seen, unseen = ({x.tobytes() for x in np.asarray(group)} for group in pictures)
    assert len(seen) == 30 and len(unseen) > 3 and not seen & unseen

    obs, state = env.reset_env(KEY, params)
    grid = env.layouts[int(state.maze)].grid
    np.testing.assert_array_equal(obs, np.stack([grid == 1, grid == -1, grid == 99], axis=-1))


@pytest.mark.parametrize(("mazes", "view"), [(1, 1), (30, 5)])
def test_a_view_moves_with_the_agent(mazes, view):
    env, params = envs.make("Maze", size=7, mazes=mazes, view=view)
    obs, state = env.reset_env(KEY, params)
    layout = env.layouts[int(state.maze)]
    for action in np.random.default_rng(0).integers(4, size=20):
        corner = layout.places[int(state.corner)] - view
        for place in np.ndindex(obs.shape[:2]):
            cell = layout.grid[tuple(np.clip(corner + place, 0, 6))]  # outside, all is wall
            assert np.asarray(obs)[place].tolist() == [cell != 1, cell == 99]
        obs, state, *_ = env.step_env(KEY, state, action, params)
    assert obs.shape == (2 * view + 1, 2 * view + 1, 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + HOOK.replace("\n", "\r\n"),
        "Maze 3;;;;\n;;;;\n" + HOOK.replace(",", ";") + ";;;;\n",
        "Maze 3\n\n" + HOOK.replace(",", "\t").replace("99", "99.0"),
        "".join(f",{row},,\n\n" for row in HOOK.splitlines()),
        HOOK.replace(",", "  "),
        HOOK.replace("-", "−"),
        HOOK.replace(",", ";").replace("0", "0,0").replace("-", "−"),
    ],
)
def test_a_maze_from_a_spreadsheet_reads_as_the_clean_one(tmp_path, text):
    clean = np.loadtxt(HOOK.splitlines(), delimiter=",")
    np.testing.assert_array_equal(read_maze(saved(tmp_path, text)).grid, clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,1,1,0,1", "1,1,0,1", "row 3: it has 4 cells"),
        ("1,1,1,0,1", "1,1,,0,1", "row 3: it has 4 cells"),
        ("1,1,1,0,1", "1,1,2,0,1", "row 3: column 3 is 2, which is none"),
        ("1,1,1,0,1", "1,1,x,0,1", "row 3: column 3 is 'x'"),
        ("1,1,1,0,1", "1,1,1,0,0", "row 3: column 5 is 0, a gap"),
        ("1,1,1,0,1", "1,1,1,-1,1", "row 3: .* a second start"),
        ("1,1,1,0,1", "1,1,1,1,1", "row 4: .* cannot be reached"),
        ("1,1,1,0,1", ",,,,", "row 3: it is empty"),
        ("99", "0", "no goal"),
        (HOOK, "", "found no numbers"),
        (HOOK, "1,1\n" * 102, "the limit is 101 rows"),
    ],
)
def test_a_malformed_maze_is_refused_by_row_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"maze.csv.*{message}"):
        read_maze(saved(tmp_path, HOOK.replace(old, new)))
