"""The settings that resolve what a recording leaves ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike

from subjmap.data.layouts import LAYOUTS

type Selection = str | int | Sequence[str | int]

ARRAY_OPTIONS = ("observation", "action", "episode", "timing", "layout", "image_size")
TEXT_OPTIONS = ("observation", "action", "episode", "timing", "encoding", "decimal")


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of ``read_experience``, which documents them."""

    observation: Selection | None = None
    action: Selection | None = None
    episode: Selection | None = None
    timing: str | None = None
    period: float | None = None
    encoding: str | None = None
    decimal: str | None = None
    table: str | PathLike[str] | None = None
    layout: str | None = None
    image_size: int | None = None
    frame_id: str | None = None

    def __post_init__(self) -> None:
        choices = {"timing": ("next", "previous"), "decimal": (".", ","), "layout": LAYOUTS}
        for name, values in choices.items():
            if (value := getattr(self, name)) not in (None, *values):
                raise ValueError(f"{name} must be {' or '.join(map(repr, values))}, not {value!r}")
        if self.period is not None and not self.period > 0:
            raise ValueError(f"period must be a positive number of seconds, not {self.period}")
        size = self.image_size
        if size is not None and not (isinstance(size, Integral) and size > 0):
            raise ValueError(f"image_size must be a positive number of pixels, not {size!r}")

    def get_single_name(self, option: str) -> str | None:
        """Return an option that must be one name in this format."""
        value = getattr(self, option)
        if value is not None and not isinstance(value, str):
            raise ValueError(f"{option}= must be one name for this format, not {value!r}")
        return value

    def allow_only(self, *names: str) -> None:
        """Refuse the options that a format would otherwise ignore."""
        for name, value in vars(self).items():
            if value is not None and name not in names:
                raise ValueError(f"{name}= does not apply to this format; omit it")


def split_selection(selection: Selection | None) -> list[str]:
    if isinstance(selection, str | int):
        return [entry.strip() for entry in str(selection).split(",")]
    return [str(entry) for entry in selection or ()]
