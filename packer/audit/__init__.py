"""The audit of a release. It reads the files themselves, and parses instructions with a parser of its own."""

from packer.audit.findings import ERRORS, WARNINGS, Finding, Report
from packer.audit.verification import verify

__all__ = ["ERRORS", "WARNINGS", "Finding", "Report", "verify"]
