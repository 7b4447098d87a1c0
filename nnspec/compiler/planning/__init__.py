"""The third stage: what will be trained, from one candidate's settings and the problem.

`planner` settles each part of the plan, with a module for each, and `dry_run` tries the result on
the rows. `continuing` fits a plan to the model that training starts from.
"""
