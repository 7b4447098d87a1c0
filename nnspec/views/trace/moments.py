"""The arithmetic of a layer that normalises by its batch's means and variances."""

from collections.abc import Iterator

import numpy as np

from nnspec.views.maths import verbatim
from nnspec.views.numbering import NumberedLayer
from nnspec.views.trace.blocks import Calculation, WorkedTable
from nnspec.views.trace.flow import StepFlow
from nnspec.views.trace.notation import Notation, bracket_sum

MEASURES = "μ", "σ²"


class MomentWorkings:
    """Writes out a batch normalisation's means and variances in one training step.

    Only the layer's first channels are shown.
    """

    SHARE_OF_ERRORS = " + (e(μ) + 2 × (o_{p} − μ) × e(σ²)) / N"

    def __init__(self, flow: StepFlow, write: Notation, layer: NumberedLayer) -> None:
        assert layer.layer.moments
        self.flow, self.write, self.layer = flow, write, layer
        self.batch, self.moments = flow.moments[layer.name], layer.layer.moments
        self.running = [layer.parameters[name] for name in self.moments[:2]]
        self.count, channels = self.batch.samples.shape
        self.channels = range(min(channels, write.limit))

    def make_batch_moment_symbols(self) -> dict[int, str]:
        """Returns the symbols of the batch's means and variances.

        Each is keyed by the index, in the flat weights, of the matching running mean or variance.
        """
        return {
            place: f"{measure}[{channel}]"
            for measure, parameter in zip(MEASURES, self.running, strict=True)
            for channel, place in enumerate(range(parameter.start, parameter.stop), 1)
        }

    def tabulate_batch_moments(self) -> WorkedTable:
        """Works out the batch's mean and variance of each channel."""
        write, batch, lines = self.write, self.batch, []
        for channel in self.channels:
            samples, mean = batch.samples[:, channel], batch.means[channel]
            total = write.sum(map(write.factor, samples))
            squares = write.sum(f"({write.number(x)} − {write.factor(mean)})²" for x in samples)
            values = mean, batch.variances[channel]
            for measure, terms, value in zip(MEASURES, (total, squares), values, strict=True):
                working = f"{bracket_sum(terms)} / {self.count}"
                lines.append(write.line(f"{measure}[{channel + 1}]", working, value))
        over = verbatim(f" over a channel's {self.count:,} values in the whole batch")
        formulas = [f"μ = Σ o_{{p}} / N,{over}", "σ² = Σ (o_{p} − μ)² / N"]
        return WorkedTable(f"The batch's means and variances in {self.layer.name}", formulas, lines)

    def tabulate_moment_errors(self) -> WorkedTable:
        """Works out minus the loss's slope by each mean and variance, over the whole batch."""
        flow, write, lines = self.flow, self.write, []
        errors, result = (self.batch.mean_errors, self.batch.variance_errors), flow.name_result
        has_more = len(flow.step.rows) > write.limit
        for channel in self.channels:
            for measure, parameter, error in zip(MEASURES, self.running, errors, strict=True):
                factors = flow.chain_to_weight(self.layer, parameter.start + channel, write.limit)
                working = write.chain_rule(*factors, has_more)
                lines.append(write.line(f"e({measure}[{channel + 1}])", working, error[channel]))
        formulas = [f"e({x}) = Σ δ_{{q}} × ∂{result(self.layer)}_{{q}}/∂{x}" for x in MEASURES]
        caption = f"Errors of the means and variances in {self.layer.name}, from the whole batch"
        return WorkedTable(caption, formulas, lines)

    def write_input_moment_error(self, row: int, column: int) -> str:
        """Writes, in numbers, the error that one input gets through the mean and the variance."""
        batch, factor = self.batch, self.write.factor
        [channel] = np.nonzero(batch.columns == column)[1]
        given = self.write.number(self.flow.output[row, self.layer.sources[column]])
        by_variance = f"2 × ({given} − {factor(batch.means[channel])})"
        by_variance += f" × {factor(batch.variance_errors[channel])}"
        return f" + ({factor(batch.mean_errors[channel])} + {by_variance}) / {self.count}"

    def tabulate_running(self) -> WorkedTable:
        """Works out the running means and variances as this batch leaves them."""
        share = self.write.number(self.moments.momentum)
        names, measures = map(verbatim, self.moments[:2]), ("μ", "σ² × N / (N − 1)")
        pairs = zip(names, measures, strict=True)
        formulas = [f"{name} ← {name} + {share} × ({measure} − {name})" for name, measure in pairs]
        lines = [
            line for channel in self.channels for line in self._work_out_running_moments(channel)
        ]
        return WorkedTable(f"Running means and variances of {self.layer.name}", formulas, lines)

    def _work_out_running_moments(self, channel: int) -> Iterator[Calculation]:
        write, step, count = self.write, self.flow.step, self.count
        unbiased = f"{write.number(self.batch.variances[channel])} × {count} / {count - 1}"
        measures = write.number(self.batch.means[channel]), unbiased if count > 1 else ""
        for parameter, measure in zip(self.running, measures, strict=True):
            place = parameter.start + channel
            old, symbol = write.factor(step.before[place]), self.flow.numbering.weight(place).symbol
            working = f"{old} + {write.number(self.moments.momentum)} × ({measure} − {old})"
            yield write.line(symbol, measure and working, step.after[place])
