"""One self-contained HTML page that shows a map."""

import io
from html import escape
from os import PathLike
from typing import Any

import jinja2

from subjmap.components.fitted_map import FittedAppearanceMap, FittedSubjectiveMap
from subjmap.data.experience import Experience
from subjmap.errors import NoMapError
from subjmap.report.contents import build_appearance_page, build_refusal_page, build_subjective_page
from subjmap.report.thumbnails import encode_data_url
from subjmap.serialization.atomic import atomic_write


def write_subjective_report(
    fitted: FittedSubjectiveMap, path: str | PathLike[str], experience: Experience | None
) -> None:
    """Without the fitted ``experience``, observations are reconstructed from the features."""
    _write_page(build_subjective_page(fitted, experience), path)


def write_appearance_report(fitted: FittedAppearanceMap, path: str | PathLike[str]) -> None:
    _write_page(build_appearance_page(fitted), path)


def write_refusal_report(error: NoMapError, path: str | PathLike[str]) -> None:
    """Write a page that shows why each candidate embedding was rejected."""
    _write_page(build_refusal_page(error), path, "refusal.html")


def render_notebook_html(fitted: Any) -> str:
    """Return either kind of map's plot and summary, for a notebook."""
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(5, 4.5), layout="constrained"), io.BytesIO()
    fitted.plot(figure.subplots())
    figure.savefig(image, format="png")
    url = encode_data_url("png", image.getvalue())
    return f'<img src="{url}" alt="The map"><pre>{escape(fitted.summary())}</pre>'


def _write_page(
    page: dict[str, Any], path: str | PathLike[str], template: str = "page.html"
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html = environment.get_template(template).render(page)
    with atomic_write(path) as file:
        file.write(html.encode(errors="replace"))
