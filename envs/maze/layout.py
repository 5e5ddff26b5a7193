"""A maze's grid, and the corners and moves that follow from it, in NumPy."""

import itertools
import os

import numpy as np

from jaxrl.envs.files.tables import read_grid
from jaxrl.errors import InputError

WALL, PATH, START, GOAL = 1, 0, -1, 99
ACTIONS = "WNES"
STRIDES = ((0, -1), (-1, 0), (0, 1), (1, 0))  # in rows and columns; north is up
MAX_SIZE = 101


class Layout:
    """A maze as a graph. Corners count from 0 here, and from 1 in files.

    A corner is any open cell but a straight piece of corridor; the start and the goal are corners.
    `places` `[corners, 2]` has their rows and columns, in row-major order. `moves` `[corners, 4]`
    has the corner that each action leads to, which at a wall is the same one.
    """

    def __init__(self, grid: np.ndarray):
        self.grid = grid
        free = grid != WALL
        west, north, east, south = (np.roll(free, (-r, -c), (0, 1)) for r, c in STRIDES)
        straight = (west == east) & (north == south) & (west != north) & (grid == PATH)
        self.places = np.argwhere(free & ~straight)
        numbers = {(r, c): i for i, (r, c) in enumerate(self.places.tolist())}

        def walk(row: int, column: int, down: int, right: int) -> int:
            while free[row + down, column + right]:
                row, column = row + down, column + right
                if (row, column) in numbers:
                    break
            return numbers[row, column]

        self.moves = np.array([[walk(*place, *way) for way in STRIDES] for place in numbers])
        marks = grid[tuple(self.places.T)]
        self.start, self.goal = int(np.argmax(marks == START)), int(np.argmax(marks == GOAL))

    @property
    def size(self) -> int:
        """The number of rows, with the outer wall."""
        return len(self.grid)

    @property
    def corners(self) -> int:
        return len(self.places)

    def distances(self) -> dict[int, int]:
        """Returns the fewest moves from the start to each corner in reach, the nearest first."""
        found, queue = {self.start: 0}, [self.start]
        for corner in queue:
            for neighbour in self.moves[corner].tolist():
                if neighbour not in found:
                    found[neighbour] = found[corner] + 1
                    queue.append(neighbour)
        return found


def generate_maze(size: int, generator: np.random.Generator) -> Layout:
    """Returns a random spanning tree (Kruskal's) of the cells with an odd row and column.

    The start is at (1, 1), and the goal at the corner that is most moves away.
    """
    if not (5 <= size <= MAX_SIZE and size % 2):
        raise InputError(f"a maze's size must be odd and from 5 to {MAX_SIZE}, not {size}")
    grid = np.full((size, size), WALL)
    grid[1::2, 1::2] = PATH
    trees = np.arange(size * size).reshape(size, size)
    doors = [(r, c) for r, c in itertools.product(range(1, size - 1), repeat=2) if (r + c) % 2]
    for row, column in generator.permutation(doors).tolist():
        down, right = column % 2, row % 2
        one, other = trees[row - down, column - right], trees[row + down, column + right]
        if one != other:
            trees[trees == one], grid[row, column] = other, PATH
    grid[1, 1] = START
    unfinished = Layout(grid)
    *_, farthest = unfinished.distances()
    grid[tuple(unfinished.places[farthest])] = GOAL
    return Layout(grid)


def read_maze(path: str | os.PathLike) -> Layout:
    """Returns the maze in a CSV file of 1 (wall), 0 (path), -1 (start) and 99 (goal)."""
    table = read_grid(path, MAX_SIZE)
    grid = table.to_numpy()

    def refuse(cells: np.ndarray, cause: str, allowed: int = 0) -> None:
        if cells.sum() > allowed:
            row, column = np.argwhere(cells)[allowed]
            where = f"row {table.index[row]}: {table.columns[column]}"
            raise InputError(f"{path}, {where} is {grid[row, column]:g}, {cause}")

    skipped = sorted(set(range(table.index[0], table.index[-1])) - set(table.index))
    if skipped and len(grid) + len(skipped) == grid.shape[1]:  # with them it would be square
        raise InputError(f"{path}, row {skipped[0]}: it is empty; fill it in, or delete it")
    known = np.isin(grid, (WALL, PATH, START, GOAL))
    refuse(~known, "which is none of 1 (wall), 0 (path), -1 (start) and 99 (goal)")
    outer = np.ones(grid.shape, bool)
    outer[1:-1, 1:-1] = False
    refuse(outer & (grid != WALL), "a gap in the outer wall, which must be all 1")
    for name, mark in (("start", START), ("goal", GOAL)):
        refuse(grid == mark, f"a second {name}", allowed=1)
        if mark not in grid:
            raise InputError(f"{path}: it has no {name}; mark one cell with {mark}")
    layout = Layout(grid.astype(int))
    if layout.goal not in layout.distances():
        refuse(grid == GOAL, "a goal that cannot be reached from the start")
    return layout
