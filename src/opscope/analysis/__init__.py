"""Computes figures from a `Trace`. The `results` package turns them into tables.

A row number of NONE is -1, which NumPy reads as the last element. So many arrays here have one extra element at the
end, which is the answer for NONE.
"""
