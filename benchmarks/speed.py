"""Time feint beside other libraries and beside the model itself, and print the tables.

Run one benchmark at a time, on a quiet machine.
"""

import speed_commands
import speed_learning
import speed_races
import speed_scale
import speed_white_box
from speed_tables import keep_and_print

PARTS = {
    "start": speed_scale.start_up,
    "rate": speed_races.query_rates,
    "race": speed_races.times_to_break,
    "carlini-wagner": speed_learning.carlini_wagner,
    "substitute": speed_learning.substitute,
    "craft": speed_learning.craft,
    "white-box": speed_white_box.beside_torchattacks,
    "published": speed_white_box.beside_published,
    "commands": speed_commands.commands,
    "memory": speed_scale.memory,
    "gpu": speed_learning.on_a_gpu,
}

if __name__ == "__main__":
    keep_and_print(__doc__, PARTS, "speed.json", on_request=("gpu",))
