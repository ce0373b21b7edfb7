"""Views of a Record."""
