"""A model, and small tables in general, as a notebook shows them."""

from collections.abc import Iterable, Sequence
from html import escape

from nnspec.lowering.weights import count_absent_weights
from nnspec.model.parts import ModelParts
from nnspec.network.layers import Layer, Network
from nnspec.plan import Decision
from nnspec.wording import counted, describe_shape

MOST_NAMES = 12
NO_MATHS = "tex2jax_ignore mathjax_ignore"  # the classes within which a notebook leaves `$` alone


def model_html(model: ModelParts) -> str:
    """Returns the model's facts as an HTML table."""
    return html_table("Model", [], model_facts(model))


def model_facts(model: ModelParts) -> list[tuple[str, str]]:
    """Returns what the model reads, its layers and what it predicts, as titles and texts."""
    network, members = model.network, len(model.committee.members)
    facts = [("reads", f"{_format_first_names(model.columns)} ({counted(network.inputs, 'unit')})")]
    facts += [("shape", describe_shape(network.input_shape))] if network.input_shape else []
    absent = _count_absent_weights_by_layer(model)
    facts += [(x.name, _describe_layer(network, x, absent.get(x.name, 0))) for x in network.layers]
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


def html_paragraph(lines: Iterable[str]) -> str:
    """Returns a paragraph in which every line is text."""
    return f'<p class="{NO_MATHS}">{"<br>".join(map(escape, lines))}</p>'


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table in which every cell is text, and the first of each row is its heading."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{escape(first)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in rest)}</tr>"
        for first, *rest in rows
    )
    return (
        f'<table class="{NO_MATHS}"><caption>{escape(caption)}</caption>'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _count_absent_weights_by_layer(model: ModelParts) -> dict[str, int]:
    """Counts the parameters fixed at 0 in each layer, if the model's own layers are on record."""
    plan = model.source.recorded_plan() if model.source.absent_weights else None
    if plan is None or [layer.name for layer in plan.layers] != list(model.network.sizes):
        return {}
    return {layer.name: count_absent_weights(layer, model.network) for layer in plan.layers}


def _describe_layer(network: Network, layer: Layer, absent: int) -> str:
    text = ", ".join(f"{head.size} {head.name}" for head in layer.heads)
    if layer.plugin:
        text = " ".join([describe_shape(layer.shape), layer.plugin, *(x.name for x in layer.heads)])
    count = network.count(layer) - absent
    is_counted = count and any(other.axes for other in network.layers)
    return f"{text}; {counted(count, 'parameter')}" if is_counted else text


def _format_first_names(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + rest
