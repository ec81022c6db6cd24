"""`file.py:NAME`."""

import importlib.util
import operator
import sys
import traceback
from pathlib import Path
from typing import Any

import xxhash

from feint.errors import InputError
from feint.targets.failures import cause_of


def load_object(path: Path, name: str) -> Any:
    """Run the file afresh as a module that can import its neighbours, and take `name` from it."""
    file = path.resolve()
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    # A name of its own, so that a file called `types.py` or a second `model.py` replaces nothing.
    spec = importlib.util.spec_from_file_location(f"_feint_model_{xxhash.xxh32_hexdigest(bytes(file))}", file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        raise InputError(f"{path} failed{f' at line {lines[-1]}' if lines else ''} ({cause_of(error)})") from error
    try:
        return operator.attrgetter(name)(module)
    except AttributeError as error:
        raise InputError(f"{path} defines no {name!r}") from error
