"""The IDs of a rollout's requests. Each begins with the rollout's own ID.

An agent stores the ID of the request that made each revision. So the fleet itself knows what a
rollout has changed, and the command keeps no record that a kill could lose.
"""

import re
import time
import uuid

PREFIX = "rollout-"
CHANGE, SET, MERGED_SET = "change", "set", "merged"
"""What follows the rollout's ID. A merged set also has the patches of earlier rollouts."""
UNDO = "undo"

# Earlier releases used ten random digits.
_ROLLOUT = re.compile(rf"{PREFIX}(?:(\d{{8}}\.\d{{6}}\.[0-9a-f]{{4}})|[0-9a-f]{{10}})(?=-|$)")


def new_rollout_id() -> str:
    return f"{PREFIX}{time.strftime('%Y%m%d.%H%M%S', time.gmtime())}.{uuid.uuid4().hex[:4]}"


def rollout_of(request: object) -> str | None:
    found = _ROLLOUT.match(str(request))
    return found[0] if found else None


def kind_of(request: object) -> str:
    return _ROLLOUT.sub("", str(request), 1).removeprefix("-").partition("-")[0]


def start_of(rollout: str) -> str:
    """Text that sorts by time. It is empty for the rollout of an earlier release."""
    found = _ROLLOUT.match(rollout)
    return (found and found[1]) or ""
