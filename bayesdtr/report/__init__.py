"""Results as HTML: a report to keep, and displays for notebooks."""

from bayesdtr.report.page import write_report

__all__ = ["write_report"]
