"""Optional methods from the LifeGuard paper: ABR, ABR+ (with PSAE) and FORK.

They act through the interfaces in `learn.hooks`. Equation numbers refer to that paper.
"""
