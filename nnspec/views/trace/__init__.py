"""The first updates of a run, worked out as a textbook would."""
