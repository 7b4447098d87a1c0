"""scikit-learn. Its classifier always takes log loss, which costs the same as squared error."""

import time
import warnings

from sklearn.neural_network import MLPClassifier


class Sklearn:
    name = "scikit-learn"
    compile_seconds = 0.0
    networks = 1

    def __init__(self, workload):
        if workload.networks > 1:
            raise NotImplementedError("far behind on one network")
        self.workload = workload

    def train(self, epochs):
        w, (inputs, targets, _) = self.workload, self.workload.data
        self.model = MLPClassifier(
            w.sizes[1:-1],
            activation="logistic" if w.is_classic else "relu",
            solver="sgd" if w.is_classic else "adam",
            learning_rate_init=w.rate / (4 if w.is_classic else 1),  # log loss has no f' of 1/4
            momentum=w.momentum,
            nesterovs_momentum=False,
            alpha=0,
            batch_size=w.batch,
            shuffle=False,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=1,
        )
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            self.model.fit(inputs, targets.argmax(axis=1) if w.sizes[-1] > 1 else targets[:, 0])
        return time.perf_counter() - began

    def outputs(self):
        return self.model.predict_proba(self.workload.data[0])[:, -self.workload.sizes[-1] :]
