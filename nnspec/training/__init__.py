"""From a plan to a result: restarts, committees, folds and searches, here or on a cluster."""
