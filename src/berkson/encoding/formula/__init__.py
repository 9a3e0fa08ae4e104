"""Formulas: text -> terms. A formula is parsed, and translated from an allowed list; it is never executed."""
