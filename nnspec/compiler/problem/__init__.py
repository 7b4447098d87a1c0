"""The second stage: what is in the data, and what is asked of it.

`data` reads the table, `lets` makes columns, and `roles` picks the targets and inputs. `posing`
then loads the rows and settles their `split`, once for all of a search's candidates.
"""
