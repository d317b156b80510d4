"""What evaluation, plots and reports read from a map, so that they need not import its class."""

from typing import Any, Protocol

from subjmap.arrays import Array
from subjmap.components.pipeline import Pipeline
from subjmap.data.scans import ScanLog


class FittedSubjectiveMap(Protocol):
    seed: int
    stage_names: dict[str, str]

    @property
    def pipeline(self) -> Pipeline: ...

    def facts(self) -> dict[str, Any]: ...

    def expect(self, states: Any) -> Array: ...


class FittedAppearanceMap(Protocol):
    @property
    def poses(self) -> Array: ...

    @property
    def log(self) -> ScanLog | None: ...

    def facts(self) -> dict[str, Any]: ...
