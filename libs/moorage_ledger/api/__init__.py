"""Decides the writes that users make through the API.

In reading order:
    writes      create, load, update and delete, and the cell's settings
    priorities  gives a new pod or PodGroup its priority
"""
