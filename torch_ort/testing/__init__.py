"""For testing the device and execution providers."""

from pathlib import Path


def provider_library_path() -> str:
    """The library of `TestExecutionProvider`, for `torch_ort.register_provider_library`."""
    return str(Path(__file__).with_name("libtest_execution_provider.so"))
