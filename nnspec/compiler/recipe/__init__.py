"""The tuned recipe, for a spec that names no layer and no optimiser.

It supplies settings, and the spec's own are laid over them. `facts` reads the table,
`designs` has the networks for tables and `pictures` the convolutional ones, `portfolio` chooses and
sizes them, and `expansion` joins them to the spec. `series` has the recipe for forecasts.
"""
