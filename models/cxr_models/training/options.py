"""What a training run is asked to do, and what it reports. Imports no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from cxr_models.findings import Finding
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.version import ModelVersion
from cxr_models.version.manifest import NETWORK_TITLES

MODEL_NAMES = tuple(NETWORK_TITLES)


class TrainingError(ValueError):
    """The options or the data do not allow the run. The message says why."""


class Recipe(StrEnum):
    DEFAULT = "default"  #: this project's, made to hold up at other hospitals
    PAPER = "paper"  #: each model's own, as far as its paper states it


@dataclass(frozen=True)
class TrainingOptions:
    recipe: Recipe = Recipe.DEFAULT
    #: For each model. With neither this nor `minutes`, the recipe decides.
    epochs: int | None = None
    #: For all models together. The number of steps then varies, so the run is not repeatable.
    minutes: float | None = None
    seed: int = 0
    #: What it may learn, where the labels allow, besides what the parent knows.
    findings: tuple[Finding, ...] = CATALOGUE
    #: The version to fine-tune. Its models that `models` leaves out are carried over.
    parent: ModelVersion | None = None
    #: Without a parent, the version whose weights stand in for random ones.
    start: ModelVersion | None = None
    models: tuple[str, ...] = MODEL_NAMES
    device: str = "auto"
    #: Without a parent, whether the default recipe may download general-purpose weights.
    pretrained: bool = True
    sensitivity: float = 0.9  #: what the flag threshold aims at

    def __post_init__(self) -> None:
        if self.recipe not in set(Recipe):
            raise TrainingError(f"recipe must be one of {', '.join(Recipe)}, not {self.recipe}")
        if self.epochs is not None and self.minutes is not None:
            raise TrainingError("give epochs or minutes, not both")
        if any(length is not None and not length > 0 for length in (self.epochs, self.minutes)):
            raise TrainingError("epochs and minutes must be above zero")
        if not self.models or not set(self.models) <= set(MODEL_NAMES):
            raise TrainingError(f"models must be among {', '.join(MODEL_NAMES)}")
        if not 0 < self.sensitivity <= 1:
            raise TrainingError("sensitivity must be above 0 and at most 1")
        earlier = self.parent or self.start
        if earlier and not set(self.models) <= set(earlier.manifest.networks):
            held = ", ".join(earlier.manifest.networks)
            raise TrainingError(f"version {earlier.id} holds only {held}")

    @property
    def inherited(self) -> tuple[Finding, ...]:
        """The parent's findings that the networks in training score."""
        if not self.parent:
            return ()
        manifest = self.parent.manifest
        keys = {key for name in self.models for key in manifest.networks[name].outputs}
        return tuple(finding for finding in manifest.findings if finding.key in keys)

    @property
    def new_findings(self) -> tuple[Finding, ...]:
        """Those of `findings` that no network of the parent scores."""
        taken = {finding.key for finding in self.parent.manifest.findings} if self.parent else ()
        return tuple(finding for finding in self.findings if finding.key not in taken)

    def describe(self) -> dict[str, str]:
        """For the manifest, and to tell whether a checkpoint belongs to this run."""
        values = vars(self) | {
            "parent": self.parent and self.parent.id,
            "start": self.start and self.start.id,
            "findings": ",".join(finding.key for finding in self.findings),
            "models": ",".join(self.models),
        }
        return {name: str(value) for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Progress:
    stage: str  #: such as "reading images", "training cresnext" or "calibrating"
    done: float  #: of that stage, 0 to 1
    loss: float | None = None
    note: str = ""  #: for the person who is training, such as an image that was left out


#: Raising from it stops the run, which can then be resumed.
type ProgressCallback = Callable[[Progress], None]


def no_progress(_: Progress) -> None:
    """The default callback."""
