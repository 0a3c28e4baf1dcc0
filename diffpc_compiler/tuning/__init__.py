"""Searching a network's settings on a validation split. See docs/tuning.md.

A search proposes trials, a pool runs them on a bench, the journal keeps them, and a rule chooses.
"""
