"""The build backend: setuptools', made to build for the torch that the user has.

pip hides the user's packages from a build, which would then fetch a torch of its own, and suit only that one.
"""

import importlib.util
import json
import os
import subprocess
import sys
from typing import Any

from setuptools.build_meta import *  # noqa: F403


def _users_path() -> list[str]:
    """`sys.path` as it is without the two settings by which pip isolates a build."""
    settings = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    ask = [sys.executable, "-P", "-c", "import json, sys; print(json.dumps(sys.path))"]
    return json.loads(subprocess.check_output(ask, env=settings).splitlines()[-1])


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [] if importlib.util.find_spec("torch") else ["torch"]


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel

if not importlib.util.find_spec("torch"):
    sys.path += _users_path()
