"""Active learning in rounds: explore, choose, label side by side, and learn."""

import time
from collections.abc import Callable
from typing import Any

from nnp_uq.calculators.labeller import Labeller
from nnp_uq.data.frames import Frame
from nnp_uq.data.structures import read_unlabelled, starting_point
from nnp_uq.errors import InputError
from nnp_uq.executors.choice import open_executor
from nnp_uq.files import PathLike
from nnp_uq.training.student import Student
from nnp_uq.workflows.labelling import common_level
from nnp_uq.workflows.resume import check_same_run, identify_inputs
from nnp_uq.workflows.rounds.campaign import Campaign, Progress
from nnp_uq.workflows.rounds.exploration import walkers_of
from nnp_uq.workflows.rounds.record import CampaignSummary
from nnp_uq.workflows.rounds.settings import LearnSettings
from nnp_uq.workflows.run_folder import RunFolder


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
        for frame in read_unlabelled(path)
    ]
    for frame in structures:
        frame.atoms.arrays.pop("momenta", None)  # Each walker has its own temperature.
    reference = chosen.reference.with_state(chosen.charge, chosen.spin).build()
    level = common_level(reference, structures)
    walkers_of(structures, chosen, 0, {})
    if chosen.pressures and "stress" not in getattr(reference, "implemented_properties", ()):
        raise InputError(f"pressures need stress, which {chosen.reference.calculator} lacks")
    options = chosen.backend, chosen.device, "float32", 0.9
    student = Student(
        chosen.model,
        folder.model,
        chosen.learning,
        chosen.replay,
        chosen.seed,
        options,
        chosen.start_from,
    )
    student.check_level(level)
    inputs = identify_inputs([f.atoms for f in structures], chosen.model, chosen.start_from)
    with folder.claimed(), open_executor(chosen) as executor:
        check_same_run(folder, chosen, inputs, ("seed", "charge", "spin"))
        labeller = Labeller(reference, folder.labels)
        if folder.labels.exists():
            labeller.open(level)  # Another level is refused before the settings are replaced.
        folder.write_settings(chosen, inputs, "learn")
        labeller.open(level)
        folder.adopt(chosen.model)
        show = progress or (lambda _: None)
        parts = structures, student, labeller, executor
        return Campaign(chosen, folder, *parts, show, started).run()
