"""Finds where to resume. A worker that is stopped during a save leaves half a checkpoint behind."""

from __future__ import annotations

import json
from pathlib import Path


def newest_whole(directory: str) -> str | None:
    by_step = {}
    # The Trainer writes this file last.
    for state in Path(directory).glob("checkpoint-*/trainer_state.json"):
        try:
            by_step[json.loads(state.read_text())["global_step"]] = str(state.parent)
        except (OSError, ValueError):
            continue
    return by_step[max(by_step)] if by_step else None
