"""`feint audit --dry-run`, as text."""

import json
from typing import Any

import click

from feint.report.text import printable


def show_preview(plan: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(plan, indent=2))
        return
    data, threat, attacker, queries = plan["data"], plan["threat"], plan["attacker"], plan["queries"]
    goal = "untargeted" if threat["target"] is None else f"target {threat['target']}"
    planned = ", ".join(f"{stage} {count:,}" for stage, count in queries["planned"].items())
    lines = {
        "Model": plan["model"],
        "Server": plan["server"] and _describe_server(plan["server"]),
        "Images": f"{data['images']:,} of {'×'.join(map(str, data['shape']))} from {data['name']}",
        "Threat": f"{threat['norm']}, eps {threat['bound']}, {goal}, {threat['access'] or 'all the model returns'}",
        "Attack": f"{plan['attack']['name']}, pool of {attacker['pool']:,}, {len(attacker['surrogates'])} surrogates",
        "Cost": f"at most {queries['budget']:,} queries, retries included: {planned}",
    }
    for name, line in lines.items():
        if line:
            click.echo(f"{name:<7} {printable(line)}")
    click.echo("Dry run: no query was sent and nothing was written.")


def _describe_server(server: dict[str, Any]) -> str:
    text = f"{server['protocol']}, up to {server['concurrency']} requests at once, each of up to {server['batch_size']}"
    if server["rate"]:
        text += f"; at {server['rate']:g} a second the whole budget takes {server['least_seconds']:,} s or more"
    return text
