"""Collects the results of the preflight checks."""

from collections.abc import Iterator
from contextlib import contextmanager

from lgflight.core.check_result import CheckResult, CheckStatus
from lgflight.core.errors import LgflightError


class PreflightReport:
    def __init__(self) -> None:
        self.results: list[CheckResult] = []

    def add_results(self, *results: CheckResult) -> None:
        self.results += results

    @contextmanager
    def capture_error(self, name: str, severity: CheckStatus = CheckStatus.FAIL) -> Iterator[None]:
        """Record an LgflightError as the result of the check `name`, so that the rest can run."""
        try:
            yield
        except LgflightError as error:
            self.add_results(CheckResult(name, severity, str(error)))
