"""Process-wide settings."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """Process-wide settings, changed by assignment: ``deciban.settings.n_threads = 4``."""

    n_threads: int | None = None
    """The most threads that a tool uses, BLAS included. None means all available cores."""

    progress: bool = True
    """Whether a pass that takes over two seconds shows a progress bar."""


settings = Settings()
