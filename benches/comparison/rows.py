"""One line of the comparison, and the target that it is held to."""

from dataclasses import dataclass


@dataclass
class Target:
    """Met if offmap is `speedup` times faster than stock, or within `within` times the column named `of`."""

    speedup: float | None = None
    within: float | None = None
    text: str | None = None
    of: str = "driver"


NEVER_SLOWER = Target(speedup=1, text="never slower")

TARGETS = {
    "teams_loop": Target(within=1.1, of="LLVM"),
    "teams_scratch_16m": Target(speedup=5),
    "target_scalar": Target(speedup=1.7),
    "reduction": Target(speedup=1.7),
    "launch_sync": Target(speedup=2.2, within=1.4),
    "launch_async": Target(speedup=14, within=1.5),
    "launch_async_4q": Target(speedup=14, within=1.5),
    "scratch_sync_16m": Target(speedup=7),
    "scratch_async_16m": Target(speedup=25),
    "pipeline_64k": Target(speedup=5),
    "pipeline_16m": Target(speedup=3),
    "upload_256m": Target(within=1 / 0.75, text="75% of driver"),
    "download_256m": Target(within=1 / 0.75, text="75% of driver"),
    "malloc_free_1m": Target(speedup=100),
    "nowait_8": Target(within=1.5, text="within 1.5x one_region"),
    "threads_8": Target(within=1.5, text="within 1.5x one_region"),
}

# The pattern of driver_floor.cu that bounds each row. Its transfers use pinned memory.
FLOORS = {
    "launch_sync": "launch_sync",
    "launch_async": "launch_async",
    "launch_async_4q": "launch_async",
    "reduction": "launch_with_copies",
    "target_scalar": "launch_with_copies",
    "pipeline_16m": "duplex_pinned",
    "upload_256m": "upload_pinned",
    "download_256m": "download_pinned",
    "malloc_free_1m": "pool_alloc_free_1m",
}

_RATES = ("GB/s",)
_COSTS = ("ns", "us", "ms", "s")


@dataclass
class Row:
    """`speedup` is offmap's gain over stock, or over the driver in a row that has no stock figure."""

    name: str
    group: str
    unit: str
    offmap: float | None = None
    stock: float | None = None
    driver: float | None = None
    llvm: float | None = None
    speedup: float | None = None
    target: str = ""
    met: bool | None = None

    def __post_init__(self) -> None:
        if self.speedup is None:
            self.speedup = self.gain_over(self.stock or self.driver)

    def gain_over(self, other: float | None) -> float | None:
        if not self.offmap or not other or self.unit not in _RATES + _COSTS:
            return None
        return self.offmap / other if self.unit in _RATES else other / self.offmap

    def held_to(self, target: Target | None, reference: float | None = None) -> "Row":
        """Sets `target` and `met`. `reference` stands in for the target's own."""
        if not target:
            return self
        ways = []
        if target.speedup:
            ways.append((f"{target.speedup:g}x", self.speedup, target.speedup))
        if target.within:
            reference = reference or (self.llvm if target.of == "LLVM" else self.driver)
            ways.append((f"within {target.within:g}x {target.of}", self.gain_over(reference), 1 / target.within))
        self.target = target.text or " or ".join(text for text, _, _ in ways)
        verdicts = [gain >= needed for _, gain, needed in ways if gain]
        self.met = any(verdicts) if verdicts else None
        return self
