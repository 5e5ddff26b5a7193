"""What the agent sees of the game: tiles from its RAM, or its screen made small."""

import numpy as np

ROWS, COLUMNS, MARIO_COLUMN = 13, 16, 4  # of cells of 16 pixels
TILES = 3 * ROWS * COLUMNS + 7
SIDE = 42  # of a picture, in pixels

_SOLID = np.ones(256, np.float32)
_SOLID[[0x00, 0x24, 0x25, 0x26, 0x5F, 0x60, 0xC2, 0xC3]] = 0  # air, pole, vine, hidden, coins
_ROW_STARTS, _COLUMN_STARTS = (np.arange(SIDE) * size // SIDE for size in (240, 256))
_AREAS = np.outer(np.diff(_ROW_STARTS, append=240), np.diff(_COLUMN_STARTS, append=256))
# A block has 5 or 6 rows. Where there are 5, the sixth is -1, a row of zeros.
_BLOCK_ROWS = _ROW_STARTS + np.arange(6)[:, None]
_BLOCK_ROWS[5, np.diff(_ROW_STARTS, append=240) == 5] = -1


def position(ram: np.ndarray) -> int:
    """Returns Mario's x in the level. Left of the start, the page wraps round to 255."""
    return 256 * _signed(ram.item(0x6D)) + ram.item(0x86)


def tiles(ram: np.ndarray) -> np.ndarray:
    """Returns three planes (solid, enemy, Mario) that move with him, and then seven scalars."""
    byte = ram.item
    x, y = position(ram), 256 * (byte(0xB5) - 1) + byte(0xCE)
    left = (x + 8) // 16 - MARIO_COLUMN
    obs = np.zeros(TILES, np.float32)
    solid, enemies, mario = obs[:-7].reshape(3, ROWS, COLUMNS)

    # The game keeps two pages of cells, in which those off the screen are stale.
    columns, edge = left + np.arange(COLUMNS), 256 * byte(0x71A) + byte(0x71C)
    pages = ram[0x500 : 0x500 + 2 * ROWS * COLUMNS].reshape(2, ROWS, COLUMNS)
    visible = (columns >= edge // 16) & (columns <= (edge + 255) // 16)
    solid[:] = _SOLID[pages[columns // 16 % 2, :, columns % 16]].T * visible

    def mark(plane: np.ndarray, row: int, column: int) -> None:
        if 0 <= row < ROWS and 0 <= column < COLUMNS:
            plane[row, column] = 1

    for i in range(5):
        if byte(0x0F + i) and byte(0xB6 + i) == 1:
            column = (256 * byte(0x6E + i) + byte(0x87 + i) + 8) // 16
            mark(enemies, (byte(0xCF + i) - 16) // 16, column - left)
    mark(mario, (y - 8) // 16, MARIO_COLUMN)

    speeds = _signed(byte(0x57)) / 40, _signed(byte(0x9F)) / 5
    grounded, big, holds_a = byte(0x1D) == 0, byte(0x756) > 0, byte(0x0D) >> 7
    obs[-7:] = *speeds, (x + 8) % 16 / 16, y / 240, grounded, big, holds_a
    return obs


def shrink(grey: np.ndarray) -> np.ndarray:
    """Returns a 240 × 256 screen as 42 × 42 bytes, each the mean of its block."""
    rows = np.vstack([grey, np.zeros_like(grey[:1])])[_BLOCK_ROWS].sum(0, dtype=np.uint16)
    return (np.add.reduceat(rows, _COLUMN_STARTS, axis=1) // _AREAS).astype(np.uint8)


def _signed(byte: int) -> int:
    return byte - 256 * (byte > 127)
