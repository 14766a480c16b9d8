"""Locate the bundled sample data."""

from pathlib import Path

DATING_SAMPLE = "datingTestSet.txt"
SAMPLE_SUFFIXES = (".txt", ".csv", ".toml")


def get_sample_directory() -> Path:
    """Return the directory, which is inside the package when installed, and next to it in a checkout."""
    package_directory = Path(__file__).parents[1]
    directories = (package_directory / "sample_data", package_directory.parent / "sample_data")
    return next(directory for directory in directories if directory.is_dir())


def list_sample_files() -> list[Path]:
    """Return the sorted paths, relative to the sample directory."""
    directory = get_sample_directory()
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.suffix in SAMPLE_SUFFIXES)
