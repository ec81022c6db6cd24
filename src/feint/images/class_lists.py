"""Lists of class names, as they are published."""

import ast
import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from feint.errors import InputError

MAX_LIST_BYTES = 16 * 2**20
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(\s*[:,;|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*\S)\s*[:,;|\t]\s*(?P<number>\d{1,9})")
_HEADER = re.compile(r"\W*((class|label|category|sign|display)?[ _]?(id|index|idx|number|name|label)?\W*)+", re.I)
_BACKGROUND = re.compile(r"[\W_\d]*(background|dummy|n00000000.*|\?\?\?)_*", re.IGNORECASE)
_LIST_KEYS = ("names", "id2label", "class_names", "label_names", "classes", "labels")


def read_class_list(path: Path) -> list[str]:
    """The names in the order of the model's outputs."""
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_LIST_BYTES >> 20} MiB for a list of classes")
        text = path.read_text(encoding="utf-8-sig").rstrip()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--classes is a number or a UTF-8 file of names: {error}") from error
    content = _parse_yaml(text, path) if path.suffix.lower() in (".yaml", ".yml") else parse_literal(text)
    if isinstance(content, Mapping | list):
        if (names := names_in(content)) is None:
            raise InputError(f"{path} holds neither a list of class names nor a name for each class number")
        return names
    lines = [line.strip() for line in text.splitlines()]
    if numbered := _by_number([line for line in lines if line]):
        return numbered
    if "" in lines:
        raise InputError(f"line {lines.index('') + 1} of {path} is empty, so the class numbers after it are unclear")
    return lines


def parse_literal(value: Any) -> Any:
    """The list, mapping or number that a text spells in JSON or Python. Anything else is returned as it is."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def names_in(content: Any) -> list[str] | None:
    """From a list, a mapping between numbers and names either way, or a configuration that holds one of them."""
    if isinstance(content, Mapping):
        if key := next((key for key in _LIST_KEYS if isinstance(content.get(key), Mapping | list)), None):
            return names_in(content[key])
        for pairs in (list(content.items()), [(number, name) for name, number in content.items()]):
            if all(isinstance(number, int | str) and str(number).isdecimal() for number, _ in pairs):
                return names_in(_in_order([(int(number), name) for number, name in pairs]))
    if not isinstance(content, list):
        return None
    # Keras lists each of ImageNet's classes as a WordNet id and a name.
    rows = [name if isinstance(name, list) else [name] for name in content]
    if not all(isinstance(part, str | int) for row in rows for part in row):
        return None
    return [" ".join(map(str, row)) for row in rows]


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name))


def fit_to_outputs(names: Sequence[str], outputs: int | None) -> list[str]:
    """TensorFlow's models and lists start with a background class, and each is often used with others' lists."""
    if outputs == len(names) - 1 > 1 and is_background(names[0]):
        return list(names[1:])
    if (len(names), outputs) == (1000, 1001) and not is_background(names[0]):
        return ["background", *names]
    return list(names)


def _parse_yaml(text: str, path: Path) -> Any:
    import yaml

    try:
        # This loader leaves every value as text, so that the class `no` is not False.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {path} as YAML: {error}") from error


def _by_number(lines: list[str]) -> list[str] | None:
    """Only where the numbers count the lines, so that `20 km/h` and `30 km/h` stay whole."""
    has_header = bool(lines) and len(lines[0]) < 32 and len(re.findall(r"[^\W\d_]+", lines[0])) > 1
    rows = lines[1:] if has_header and _is_header(lines[0]) else lines
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for row in rows if (match := form.fullmatch(row))]
        names = _in_order([(int(match["number"]), _unquoted(match["name"])) for match in matches])
        # `1 star`, `2 stars`, `3 stars` are names too.
        if names and len(matches) == len(rows) and len(set(names)) > 0.9 * len(names):
            return names
    return None


def _is_header(line: str) -> bool:
    return all(_HEADER.fullmatch(cell) for cell in re.split(r"[,;|\t]", line))


def _unquoted(name: str) -> str:
    return next(csv.reader([name]))[0] if name.startswith('"') else name


def _in_order(pairs: list[tuple[int, Any]]) -> list[Any] | None:
    """None unless the numbers run on from 0 or from 1."""
    numbers = sorted(number for number, _ in pairs)
    if not pairs or numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(pairs))):
        return None
    return [name for _, name in sorted(pairs, key=lambda pair: pair[0])]
