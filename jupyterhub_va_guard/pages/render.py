"""The page's own templates. They always escape, whatever a site has set for the hub's."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from ..rules import for_teachers, incidents
from . import past


def template_text(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def render(name: str, **values: object) -> Markup:
    return Markup(_environment().get_template(name).render(values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(template_text),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        why=for_teachers.why,
        what_happened=for_teachers.what_happened,
        duration=incidents.duration,
        series_of=past.series_of,
        MODES=for_teachers.MODES,
        SERIES=past.SERIES,
        DAYS=past.DAYS,
    )
    return environment
