"""The bundled example specs."""
