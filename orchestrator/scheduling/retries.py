"""Decides whether a failed trial gets another attempt."""

from dataclasses import dataclass, field

from orchestrator.results.records import Report

_MOST_LOSSES = 2
_FIRST_MICRO_BATCH = 8


@dataclass
class RetryState:
    """One trial's failed attempts, and the micro-batch size for its next one."""

    micro_batch: int | None
    errors: list[str] = field(default_factory=list)
    losses: int = 0

    def retry(self, report: Report) -> str | None:
        """Record a failure that was not the trial's fault, and return the message to show."""
        if report.cause == "lost" and self.losses < _MOST_LOSSES:
            self.losses, change = self.losses + 1, ""
        elif report.cause == "memory" and self.micro_batch != 1:
            self.micro_batch = self.micro_batch // 2 if self.micro_batch else _FIRST_MICRO_BATCH
            change = f" with micro_batch {self.micro_batch}"
        else:
            return None
        self.errors.append(str(report.error))
        return f"{report.error}; trying again{change}"
