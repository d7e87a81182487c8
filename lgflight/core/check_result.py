"""The result of a preflight check."""

from dataclasses import dataclass
from enum import StrEnum


class CheckStatus(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class CheckResult:
    name: str
    grade: CheckStatus  # the status; `grade` is its key in JSON output and in logs
    detail: str  # what was measured and, unless the check passed, how to correct it

    @property
    def failed(self) -> bool:
        return self.grade == CheckStatus.FAIL


def make_check_result(
    name: str,
    passed: object,
    detail: str,
    remedy: str,
    failure_status: CheckStatus = CheckStatus.FAIL,
) -> CheckResult:
    """Return an OK result if `passed` is truthy; otherwise append `remedy` to `detail`."""
    if passed:
        return CheckResult(name, CheckStatus.OK, detail)
    return CheckResult(name, failure_status, f"{detail}; {remedy}")
