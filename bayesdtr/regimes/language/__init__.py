"""The text that users write, in rules and formulas. None of it runs as Python."""
