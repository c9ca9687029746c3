"""A SPIR-V interpreter in NumPy, which runs many groups at once and lets an observer watch."""
