"""Active learning in rounds: explore, choose, label side by side, and learn."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from nnp_uq.active.assembly import Recipe
from nnp_uq.data.frames import Frame, naming
from nnp_uq.data.state import State, declare
from nnp_uq.data.structures import read_unlabelled, starting_point
from nnp_uq.files import PathLike
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.resume import check_same_run, identify_inputs
from nnp_uq.workflows.rounds.campaign import Campaign, Progress
from nnp_uq.workflows.rounds.exploration import walkers_of
from nnp_uq.workflows.rounds.record import CampaignSummary
from nnp_uq.workflows.rounds.settings import LearnSettings

_FIXED = ("seed", "charge", "spin")


def learn(
    output: PathLike, *, progress: Callable[[Progress], None] | None = None, **settings: Any
) -> CampaignSummary:
    """Run, or resume, the campaign in the folder `output`. `LearnSettings` lists the keywords."""
    started, folder = time.monotonic(), RunFolder(output)
    chosen = LearnSettings.parse(settings).resolved()
    folder.read_settings("learn")
    structures = [
        Frame(starting_point(frame.atoms), origin=frame.origin)
        for path in chosen.structures
        for frame in read_unlabelled(path, chosen)
    ]
    for frame in structures:
        frame.atoms.arrays.pop("momenta", None)  # Each walker has its own temperature.
        with naming(frame.origin):
            declare(frame.atoms, State(chosen.charge, chosen.spin))
    inputs = identify_inputs([f.atoms for f in structures], chosen.model, chosen.start_from)
    check_same_run(folder, chosen, inputs, _FIXED)  # Before its model or labels can be blamed.
    walkers_of(structures, chosen, 0, {})
    loop = Recipe.of(chosen, folder.labels, folder.model, kelvin=max(chosen.temperatures)).loop()
    if chosen.pressures:
        loop.caller.check_stress("pressures need")
    loop.check(structures)
    with folder.claimed(), closing(loop):
        check_same_run(folder, chosen, inputs, _FIXED)
        loop.caller.run_on(chosen)
        folder.write_settings("learn", chosen.model_dump(mode="json") | {"inputs": inputs})
        folder.adopt(chosen.model)
        loop.open()
        return Campaign(
            chosen, folder, structures, loop, progress or (lambda _: None), started
        ).run()
