"""The first stage: what the text says, as typed settings that need no data.

`reading` makes them from statements, with a module for each kind of value.
`supplied` builds the statements of the recipe, of a starting model and of a caller.
"""
