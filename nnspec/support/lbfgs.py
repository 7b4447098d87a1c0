"""The search direction of L-BFGS, and a minimiser of smooth convex functions that follows it."""

from collections import deque
from collections.abc import Callable, Sequence

from nnspec.arrays import Floats

MEMORY = 8
TOLERANCE = 1e-7  # a step that should lower the value by a smaller share of it is not taken


def direction(
    gradient: Floats, moves: Sequence[Floats] | Floats, turns: Sequence[Floats] | Floats
) -> Floats:
    """The two-loop recursion, over changes of the weights and of the gradient, oldest first."""
    vector, shares = -gradient, []
    for move, turn in zip(reversed(moves), reversed(turns), strict=True):
        shares.append(move @ vector / (move @ turn))
        vector -= shares[-1] * turn
    if shares:
        vector *= moves[-1] @ turns[-1] / (turns[-1] @ turns[-1])
    for move, turn, share in zip(moves, turns, reversed(shares), strict=True):
        vector += move * (share - turn @ vector / (move @ turn))
    return vector


def minimise(
    function: Callable[[Floats], tuple[float, Floats]], point: Floats, trials: int
) -> Floats:
    """The lowest point found in so many trials. `function` gives a value and its gradient."""
    moves: deque[Floats] = deque(maxlen=MEMORY)
    turns: deque[Floats] = deque(maxlen=MEMORY)
    value, gradient = function(point)
    move = -gradient
    for _ in range(trials):
        promised = -float(gradient @ move)
        if not promised > TOLERANCE * value:
            break
        new_value, new_gradient = function(point + move)
        fall = value - new_value
        if not fall >= 1e-4 * promised:
            # To the lowest point of the parabola through what is known.
            move = move * max(0.1, promised / (2 * (promised - fall)))
            continue
        if move @ (turn := new_gradient - gradient) > 0:
            moves.append(move)
            turns.append(turn)
        point, value, gradient = point + move, new_value, new_gradient
        move = direction(gradient, moves, turns)
    return point
