"""Searching a network's settings on a validation split. See docs/tuning.md.

A search proposes trials, a pool's workers train them, the journal records them, and the selection
rule chooses one.
"""
