"""Seeded random input for the core, and a checker that shares no code with it."""
