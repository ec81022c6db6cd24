"""What `--dry-run` shows: the plan, and the most that it can cost."""

import math
from typing import Any

from feint.auditing.plan import Plan
from feint.runs import FORMAT
from feint.targets.http import Remote


def preview(plan: Plan) -> dict[str, Any]:
    images, target, allowance = len(plan.images), plan.target, plan.allowance
    checks = allowance.clean + allowance.successes + allowance.resumes
    return {
        "format": FORMAT,
        "dry_run": True,
        "complete": False,
        "model": target.name,
        "data": {"name": plan.images_name, "images": images, "shape": plan.images.shape},
        "threat": {"norm": plan.threat.norm, "bound": plan.bound, "target": plan.goal, "access": plan.access},
        "attack": plan.attack.described(),
        "attacker": {"pool": len(plan.pool) if plan.pool else 0, "surrogates": [name for name, _ in plan.surrogates]},
        "queries": {
            "budget": int(plan.budget),
            "total": 0,
            "planned": {
                "clean": images,
                "repeats": checks,
                "health": allowance.health,
                "attack": int(plan.budget) - images - checks - allowance.health,
            },
        },
        "server": _server(target, plan.budget) if isinstance(target, Remote) else None,
    }


def _server(target: Remote, budget: int) -> dict[str, Any]:
    rate = target.server.rate
    return {
        "protocol": target.protocol,
        "batch_size": target.batch_size,
        "concurrency": target.server.concurrency,
        "rate": rate,
        "least_seconds": rate and math.ceil(budget / target.batch_size / rate),
    }
