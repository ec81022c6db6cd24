"""Choosing one split among the Parquet files of a data set folder."""

import re
from collections import defaultdict
from pathlib import Path

from feint.errors import InputError

# `test-00000-of-00002-1a2b.parquet`, `test/0000.parquet`, `part-00000-UUID.parquet`, or a plain `test.parquet`.
_SHARD_ENDING = re.compile(r"((^|/)\d+|[-_.]\d+-of-(?P<of>\d+).*|[-_]0\d{2,}.*)?\.parquet$", re.IGNORECASE)


def choose_shards(folder: Path, files: list[str], wanted: str | None = None) -> list[Path]:
    splits, promised = defaultdict[str, list[Path]](list), {}
    for file in files:
        if ending := _SHARD_ENDING.search(file):
            split = file[: ending.start()]
            splits[split].append(folder / file)
            if ending["of"]:
                promised[split] = int(ending["of"])
    if not splits:
        raise InputError(f"{folder} holds no Parquet files, so it has no split {wanted!r}")
    chosen = [split for split in splits if wanted is None or f"/{split}".endswith(f"/{wanted}")]
    if wanted is not None and wanted in splits:
        chosen = [wanted]
    if len(chosen) != 1:
        example = next((split for split in splits if "test" in split), next(iter(splits)))
        raise InputError(f"{folder} holds the splits {', '.join(splits)}; choose one, as in {folder}:{example}")
    shards = splits[chosen[0]]
    if len(shards) != promised.get(chosen[0], len(shards)):
        raise InputError(
            f"{folder} holds {len(shards)} shards of {chosen[0]}, but their names say {promised[chosen[0]]};"
            " complete the download, or give one file"
        )
    return sorted(shards, key=lambda shard: (len(shard.name), shard.name))
