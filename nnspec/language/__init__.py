"""From a spec's text to its syntax tree, and back to tidy text."""
