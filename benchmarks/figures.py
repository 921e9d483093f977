"""A measurement, what it is compared with, and the target that it should meet."""

import math
import operator
import statistics
from dataclasses import dataclass, field

_TESTS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_STATISTICS = {
    "median": statistics.median,
    "worst": max,
    "99th percentile": lambda values: sorted(values)[math.ceil(len(values) * 0.99) - 1],
}


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: list[float]
    target: tuple[str, float] | None = None
    """Applies to the ratio if there is a baseline, else to the value."""
    versus: str = ""
    baseline: list[float] = field(default_factory=list)
    statistic: str = "median"

    @property
    def value(self) -> float:
        return _STATISTICS[self.statistic](self.samples)

    @property
    def ratio(self) -> float | None:
        return self.value / _STATISTICS[self.statistic](self.baseline) if self.baseline else None

    @property
    def verdict(self) -> str:
        if not self.target:
            return ""
        test, bound = self.target
        is_met = _TESTS[test](self.ratio if self.baseline else self.value, bound)
        unit = "times" if self.baseline else self.unit
        return f"{test} {number(bound)} {unit}: {'met' if is_met else 'MISSED'}"

    def cells(self) -> list[str]:
        name = self.name if self.statistic == "median" else f"{self.name}, {self.statistic}"
        versus = f"{self.versus}: {self._spread(self.baseline)}" if self.baseline else ""
        ratio = f"{self.ratio:.2f}" if self.baseline else ""
        return [name, self._spread(self.samples), versus, ratio, self.verdict]

    def _spread(self, values: list[float]) -> str:
        text = f"{number(_STATISTICS[self.statistic](values))} {self.unit}"
        low, high = number(min(values)), number(max(values))
        return text if low == high else f"{text} ({low} to {high})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
