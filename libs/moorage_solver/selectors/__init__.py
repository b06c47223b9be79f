"""Runs the CEL expressions with which classes and claims choose devices.

In reading order:
    selection  the way in for selectors, with a cache of their verdicts
    naming     selectors that name their devices, and the stand-ins that they share
    derived    attributes that a request computes for its claim's constraints
    cel        compiles and runs expressions; slow to import, so it is loaded on first need
    semver     semantic versions, as attributes and expressions have them
"""
