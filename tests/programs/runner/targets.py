"""The places where a case can run: a compiler, a runtime and a device."""

from dataclasses import dataclass, replace
from pathlib import Path

from .compilers import Compiler, ProjectGcc, installed_clang, installed_gcc


@dataclass(frozen=True)
class Target:
    name: str
    # The value of `offmap run --device`. None is a runtime other than offmap.
    device: str | None
    # What a case's header can select this target by.
    tags: frozenset[str]
    compiler: Compiler = ProjectGcc("12")
    # A folder of plugins that stands in for `offmap run`.
    plugin: Path | None = None

    @property
    def backend(self) -> str | None:
        """The back end that the report must name."""
        return self.plugin.name if self.plugin else self.device

    def with_gcc(self, version: str, script: Path | None) -> "Target":
        if not isinstance(self.compiler, ProjectGcc):
            return self
        return replace(self, compiler=ProjectGcc(version, script), tags=self.tags | {f"gcc{version}"})

    def with_plugin(self, folder: Path) -> "Target":
        name = self.name.replace("layer", folder.name)
        return replace(self, name=name, plugin=folder, tags=self.tags | {folder.name})


def other_runtime(compiler: Compiler, tag: str = "gpu") -> Target:
    return Target(compiler.folder, None, frozenset({tag}), compiler)


TARGETS = {
    target.name: target
    for target in [
        Target("host", "host", frozenset({"host", "no-gpu"})),
        Target("double", "cuda", frozenset({"double", "no-gpu"})),
        Target("cuda", "cuda", frozenset({"gpu"})),
        Target("layer", "layer", frozenset({"layer", "gpu"})),
        Target("layer-double", "layer", frozenset({"layer", "double", "no-gpu"})),
        Target("stock", None, frozenset({"stock", "gpu"})),
        Target("stock-double", None, frozenset({"stock", "double", "no-gpu"})),
        other_runtime(installed_gcc()),
        other_runtime(installed_clang("clang", "--offload-arch=native")),
        other_runtime(installed_clang("clang-host", "-fopenmp-targets=x86_64-pc-linux-gnu"), "no-gpu"),
    ]
}
# The names of the project's own folders for `--plugin` are tags too.
PLUGIN_TAGS = {"drop-in", "example"}
GCC_VERSIONS = ["12", "13", "14", "15", "16", "17"]
# "portable" holds wherever a case is judged only by what any runtime owes.
TAGS = frozenset({"portable", *PLUGIN_TAGS}).union(
    (f"gcc{version}" for version in GCC_VERSIONS), *(target.tags for target in TARGETS.values())
)
