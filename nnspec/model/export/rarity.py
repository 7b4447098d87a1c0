"""The labels and combinations that a page leaves out, since too few training rows had them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Field
from nnspec.encoding.forms import Form, LearntLookup, Lookup
from nnspec.model.parts import ModelParts
from nnspec.wording import counted, listed

FEWEST_ROWS = 5  # on which anything that a page holds must rest
SHORT_MENU = 12  # labels
TINY_TABLE = 100  # rows; below this, even an ordinary label may have only a few


@dataclass(frozen=True)
class RareValues:
    """What a page may not hold of a model, by the names of its inputs."""

    labels: Mapping[str, frozenset[str]]  # a cross's are its combinations
    gaps: frozenset[str]  # whose learnt code for a missing value rests on too few rows

    @staticmethod
    def of(model: ModelParts) -> "RareValues":
        """Finds the rare values. A label that one input may not hold, no other input holds."""
        lineage, known = model.source.lineage, model.source.label_counts
        learnt = {form.column for form in model.encoding.learnt}
        fields, gaps = model.encoding.raw.category_fields, set()
        by_column: defaultdict[str, set[str]] = defaultdict(set)
        for field in fields:
            counts = known.get(field.name)
            is_plain = field.name not in learnt and not lineage.find_cross(field.name)
            if not (is_plain and _is_ordinary_menu(field, counts)):
                rows = zip(field.categories, counts or [0] * len(field.categories), strict=False)
                rare = (label for label, count in rows if count < FEWEST_ROWS)
                by_column[name_source(model, field.name)].update(rare)
            if field.name in learnt and (not counts or 0 < counts[-1] < FEWEST_ROWS):
                gaps.add(field.name)
        labels = {x.name: by_column[name_source(model, x.name)] & {*x.categories} for x in fields}
        return RareValues({k: frozenset(x) for k, x in labels.items() if x}, frozenset(gaps))

    def erase_codes(self, model: ModelParts) -> ModelParts:
        """Returns the model with the code of an unseen value in place of each rare one's."""

        def erase(form: Form) -> Form:
            if isinstance(form, LearntLookup) and form.column in self.gaps:
                form = replace(form, missing=form.neutral)
            if not isinstance(form, Lookup) or not (rare := self.labels.get(form.column)):
                return form
            rows = zip(form.categories, form.codes, strict=True)
            return replace(form, codes=tuple(form.neutral if k in rare else x for k, x in rows))

        forms = tuple(map(erase, model.encoding.forms))
        return replace(model, encoding=replace(model.encoding, forms=forms))


def name_source(model: ModelParts, name: str) -> str:
    """Returns the data's column that an input copies or lags, or else its name in a `let`."""
    lineage = model.source.lineage
    if original := lineage.original(name):
        return original
    copies, made = [name], lineage.find_uncopied(name)
    while lineage.by_name[copies[-1]] is not made:
        copies += lineage.by_name[copies[-1]].sources
    return copies[-2:][0]  # the last is the formula's own text


def _is_ordinary_menu(field: Field, counts: Sequence[int] | None) -> bool:
    """Tells whether a column's labels are few and recur, as names and identifiers do not."""
    size = len(field.categories)
    if counts is None:
        return size <= SHORT_MENU
    longest = SHORT_MENU if sum(counts) < TINY_TABLE else 2
    return size <= longest and sum(counts[:-1]) >= 2 * size


def warn_of_rare_values(model: ModelParts) -> list[Diagnostic]:
    """Returns a warning that counts what the model's page leaves out, if there is anything."""
    rare, values = RareValues.of(model), defaultdict[str, set[str]](set)
    for name, labels in rare.labels.items():
        values[name_source(model, name)] |= labels
    for name in rare.gaps & model.source.label_counts.keys():
        values[name_source(model, name)].add("")
    if not values:
        return []
    subject = f"{counted(sum(map(len, values.values())), 'value')} of {listed(sorted(values))}"
    if model.source.label_counts:
        cause = f"that fewer than {FEWEST_ROWS} training rows had"
        advice = "it answers for such a value as for an unseen one, so that it gives no row away"
    else:
        cause = "whose training rows this model did not count"
        advice = f"train it afresh, and the page keeps each value that {FEWEST_ROWS} rows have"
    message = f"the page leaves out {subject} {cause}"
    return [Diagnostic("rare-values", message, None, advice, "warning")]
