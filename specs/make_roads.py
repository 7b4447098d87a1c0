"""Draws roads.csv: small pictures of a road ahead, each with the direction to steer.

python make_roads.py > roads.csv
"""

import numpy as np
from numpy.typing import NDArray

HEIGHT, WIDTH, PICTURES = 6, 16, 200


def road(random: np.random.Generator) -> tuple[NDArray[np.int64], float]:
    """A bright road that narrows and bends into the distance, in shades from 0 to 9.

    The driver aims at the road's centre half way up the picture, in pixels right of the middle.
    """
    offset, heading, bend = random.uniform(-1, 1, 3) * (2.5, 3, 2)

    def centre(distance: NDArray[np.float64] | float) -> NDArray[np.float64]:
        return np.asarray(offset + heading * distance + bend * distance**2)

    distance = np.linspace(1, 0, HEIGHT)[:, None]
    across = np.arange(WIDTH) - (WIDTH - 1) / 2
    cover = np.clip(3.5 - 2.2 * distance - np.abs(across - centre(distance)), 0, 1)
    verge, tarmac = random.uniform(1, 3), random.uniform(5.5, 8)
    shades = verge + (tarmac - verge) * cover + random.normal(0, 1, cover.shape)
    return np.clip(shades.round(), 0, 9).astype(np.int64), float(centre(0.5))


def table() -> str:
    random = np.random.default_rng(1989)
    lines = [",".join([*(f"p{n + 1}" for n in range(HEIGHT * WIDTH)), "steering"])]
    for picture, steering in (road(random) for _ in range(PICTURES)):
        lines.append(",".join([*map(str, picture.ravel()), f"{steering:.2f}"]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(table(), end="")
