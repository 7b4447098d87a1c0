"""The version, apart from the package's names so that any module can import it."""

__version__ = "0.4.0"
