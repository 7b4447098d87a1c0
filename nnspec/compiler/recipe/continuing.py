"""The recipe for a network that has been trained before: small steps, which keep what it knows."""

from dataclasses import dataclass, replace

from nnspec.compiler.recipe import designs, portfolio
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.network import Network


@dataclass(frozen=True)
class Continuation(designs.Descent):
    weights: int = 0
    units: int = 0

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        example = designs.EXAMPLE + designs.UNIT * self.units + designs.WEIGHT * self.weights
        updates = designs.UPDATE * self.weights * self._steps_per_epoch(facts)
        return 1e-9 * (example * facts.rows + updates)

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool = True) -> str:
        return f"""
            train {{ optimiser {self.optimiser}; schedule cosine; batch {self._batch(facts)} }}
            stop when epoch >= {epochs}
        """


_GENTLE = Continuation("continued", optimiser="adam(rate = 0.003)", epochs=30, steps=1500)


def continuing_recipe(facts: RecipeFacts, network: Network) -> Recipe:
    """It holds out the rows that the usual recipe would."""
    facts = replace(facts, is_single=True, restarts=facts.restarts or 1)
    design = replace(_GENTLE, weights=network.weight_count, units=sum(network.sizes.values()))
    affordable = portfolio.fit_seconds(facts) / (facts.restarts or 1) / design.epoch_seconds(facts)
    longest = design.usual_epochs(facts) * (portfolio.LONGEST if facts.budget else 1)
    epochs = min(max(1, round(min(affordable, longest))), facts.most_epochs)
    usual = portfolio.recipe(facts)
    return replace(
        usual, candidates=dict.fromkeys(usual.candidates, design.statements(facts, epochs))
    )
