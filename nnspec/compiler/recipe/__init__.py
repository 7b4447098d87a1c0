"""The tuned recipe, for a spec that names no layer and no optimiser.

It is a spec like any other, and the user's own settings replace its lines. `facts` reads the table,
`designs` has the networks, `portfolio` chooses and sizes them, and `expansion` joins them to the
spec.
"""
