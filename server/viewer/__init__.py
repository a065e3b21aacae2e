"""The pages for people: the viewer at `/`, and the API's at `/docs`. Neither needs a network."""

from .routes import add_pages

__all__ = ["add_pages"]
