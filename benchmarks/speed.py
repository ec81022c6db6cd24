"""Time feint beside other libraries and beside the model itself, and print the tables.

Each part's latest table is kept. Run one benchmark at a time, on a quiet machine.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import speed_learning
import speed_races
import speed_scale
import speed_white_box
from speed_tables import Sources, markdown

from feint.images.stacking import usable_cores
from feint.store import write_atomically

PARTS = {
    "start": speed_scale.start_up,
    "rate": speed_races.query_rates,
    "race": speed_races.times_to_break,
    "carlini-wagner": speed_learning.carlini_wagner,
    "substitute": speed_learning.substitute,
    "craft": speed_learning.craft,
    "white-box": speed_white_box.beside_torchattacks,
    "published": speed_white_box.beside_published,
    "scale": speed_scale.image_counts,
    "memory": speed_scale.memory,
}
ON_REQUEST = {"gpu": speed_learning.on_a_gpu}


def main() -> None:
    parts = PARTS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="holds SET/test.parquet and SET/pool.parquet; without it, nothing is measured")
    add("--models", type=Path, help="holds the ONNX files that the parts name")
    add("--parts", nargs="+", choices=parts, default=list(PARTS), metavar="PART", help=", ".join(parts))
    add("--results", type=Path, default=Path(__file__).parent / "results" / "speed.json")
    options = parser.parse_args()
    if (options.data is None) != (options.models is None):
        parser.error("--data and --models go together")

    def kept() -> dict:
        return json.loads(options.results.read_bytes()) if options.results.exists() else {}

    for name in options.parts if options.data else ():
        print(name, file=sys.stderr)
        cores = int(os.environ.get("OMP_NUM_THREADS", usable_cores()))
        table = {"cores": cores, "rows": list(parts[name](Sources(options.data, options.models)))}
        write_atomically(options.results, json.dumps(kept() | {name: table}, indent=1, ensure_ascii=False).encode())
    for name, table in kept().items():
        if name in options.parts:
            print(f"{name}, on {table['cores']} core(s):\n\n{markdown(table['rows'])}\n")


if __name__ == "__main__":
    main()
