"""Tables of patients from the files that people have. What is ambiguous is refused, not guessed."""

from bayesdtr.tables.read import read_table

__all__ = ["read_table"]
