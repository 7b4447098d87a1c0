"""Grading: many untrusted specs, each trained under one teacher's rules.

`submissions` finds the specs, and `rules` reads what holds for all of them. `admission` lays the
rules over one spec, `fairness` checks what the compiler made of that, and `grades` trains it and
words the outcome with `messages`. `processes` does this for each spec in a process of its own.
"""
