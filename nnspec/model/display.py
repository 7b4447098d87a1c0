"""A model, and small tables in general, as a notebook shows them."""

from collections.abc import Iterable, Sequence
from html import escape

from nnspec.graph.windows import describe_shape
from nnspec.model.parts import ModelParts
from nnspec.network.layers import Layer, Network
from nnspec.plan import Decision
from nnspec.wording import counted

MOST_NAMES = 12


def model_html(model: ModelParts) -> str:
    """Returns the model's facts as an HTML table."""
    return html_table("Model", [], model_facts(model))


def model_facts(model: ModelParts) -> list[tuple[str, str]]:
    """Returns what the model reads, its layers and what it predicts, as titles and texts."""
    network, members = model.network, len(model.committee.members)
    facts = [("reads", f"{_format_first_names(model.columns)} ({counted(network.inputs, 'unit')})")]
    facts += [("shape", describe_shape(network.input_shape))] if network.input_shape else []
    facts += [(layer.name, _describe_layer(network, layer)) for layer in network.layers]
    for target in model.encoding.targets:
        facts.append(
            ("predicts", f"{target.name}: {_format_first_names(target.classes) or 'a number'}")
        )
        if target.decision:
            facts.append(("says", decision_rule_text(target.decision)))
        if interval := target.interval:
            rows = counted(interval.rows, "held-out row")
            facts.append(("interval", f"{100 * interval.share:g}%, calibrated on {rows}"))
    if members > 1:
        method = "vote" if model.committee.voting else "average"
        facts.append(("committee", f"{members}, by {method}"))
    return [*facts, ("weights", f"{model.weight_count:,}")]


def decision_rule_text(rule: Decision) -> str:
    """Returns a decision rule in words."""
    return f'"{rule.positive}" from a probability of {rule.cut:.4g}'


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table in which every cell is text, and the first of each row is its heading."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{escape(first)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in rest)}</tr>"
        for first, *rest in rows
    )
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _describe_layer(network: Network, layer: Layer) -> str:
    text = ", ".join(f"{head.size} {head.name}" for head in layer.heads)
    if layer.plugin:
        text = " ".join([describe_shape(layer.shape), layer.plugin, *(x.name for x in layer.heads)])
    is_counted = network.count(layer) and any(other.axes for other in network.layers)
    return f"{text}; {counted(network.count(layer), 'parameter')}" if is_counted else text


def _format_first_names(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + rest
