import nnspec
from nnspec.report.html import wiring
from nnspec.report.html.subject import Subject


def test_a_deep_narrow_network_is_drawn():
    hidden = "hidden 2 tanh; " * 23
    spec = f"data table {{ a y; 0 0; 1 1 }}; predict y; network {{{hidden}}}; stop when epoch >= 0"
    subject = Subject.of_result(nnspec.compile(spec).run(engine="numpy", watch=True))
    titles = [piece.title for piece in wiring.network(subject) if "own units" not in piece.title]
    assert titles == [
        *("Diagram", "Encoding"),
        *(f"Weights of hidden{n}" for n in range(1, 24)),
        "Weights of output",
    ]
