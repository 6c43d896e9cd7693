"""What describes learning on the fly."""

from pydantic import Field

from nnp_uq.model.architecture import Preset
from nnp_uq.training.settings import OptimiserSettings


class LearningSettings(OptimiserSettings):
    steps: int = Field(280, ge=1)  # per update
    rate: float = Field(8e-3, gt=0)
    weight_decay: float = Field(0.005, ge=0)
    batch_atoms: int = Field(27, ge=1)
    # In a batch of one or two frames, a larger energy term drowns the forces' gradient.
    energy_weight: float = Field(0.05, ge=0)
    replay_frames: int = Field(512, ge=2)
    preset: Preset = "default"  # of a model started from nothing
