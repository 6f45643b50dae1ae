"""How each model is trained under each recipe."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from cxr_models.preprocessing import INPUT_SIDES
from cxr_models.training.options import Recipe, TrainingOptions

TEACHER = "teacher"


class Optimiser(Enum):
    ADAM = auto()
    #: Muon for convolutions and Adam for the rest: far fewer steps from a random start.
    MUON = auto()
    #: Adam with each tensor's rate in proportion to its size, as folded weights vary widely.
    RELATIVE_ADAM = auto()


class Schedule(Enum):
    CONSTANT = auto()
    #: Halve after 3 epochs with no better validation loss, stop after 10, and keep the best.
    PLATEAU = auto()
    WARM_UP_THEN_DECAY = auto()


@dataclass(frozen=True)
class Geometry:
    degrees: float = 12
    zoom: tuple[float, float] = (0.88, 1.1)
    shear: float = 0.05
    shift: float = 0.07


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch: int
    rate: float
    #: Pairs of the fraction done from which an input side applies, and that side.
    sides: tuple[tuple[float, int], ...]
    optimiser: Optimiser = Optimiser.ADAM
    schedule: Schedule = Schedule.WARM_UP_THEN_DECAY
    geometry: Geometry | None = Geometry()
    #: Whether to use the measures of `batches` and `objective` against learning the source.
    robust: bool = True
    l2: float = 0
    smoothing: float = 0
    time_share: float = 1

    def side(self, done: float) -> int:
        return [side for start, side in self.sides if start <= done][-1]


# Small inputs first: they cost a quarter as much, and most of what is learnt carries over.
_DEFAULT = {
    TEACHER: Plan(12, 24, 4e-4, ((0, 128), (0.3, 160)), time_share=12),
    "cresnext": Plan(14, 24, 8e-4, ((0, 128), (0.35, 192), (0.65, 256)), time_share=24),
    "twoscale": Plan(14, 32, 2e-3, ((0, 160), (0.4, 224)), Optimiser.MUON, time_share=11),
    "focuscovid": Plan(
        14, 16, 2e-3, ((0, 96), (0.35, 160), (0.6, 224)), Optimiser.MUON, time_share=18
    ),
    "inasnet": Plan(14, 24, 3e-3, ((0, 128), (0.4, 224)), Optimiser.MUON, time_share=13),
}


def _paper(name: str) -> Plan:
    sides = ((0.0, INPUT_SIDES[name]),)
    if name in ("cresnext", "twoscale"):
        # The paper names no optimiser, and does not augment its cross-validated set.
        return Plan(100, 15, 3e-3, sides, schedule=Schedule.CONSTANT, geometry=None, robust=False)
    geometry = Geometry(degrees=20, zoom=(0.8, 1.2), shear=0.2, shift=0)
    plan = Plan(65, 16, 5e-4, sides, schedule=Schedule.PLATEAU, geometry=geometry, robust=False)
    # INASNET's paper states label smoothing and nothing else, so it borrows FocusCovid's recipe.
    return replace(plan, l2=1e-4) if name == "focuscovid" else replace(plan, smoothing=0.1)


def plans(options: TrainingOptions) -> dict[str, Plan]:
    """What to train, in order."""
    if options.recipe == Recipe.PAPER:
        return {name: _paper(name) for name in options.models}
    if options.parent:
        return {
            name: Plan(5, 16, 1e-3, ((0, INPUT_SIDES[name]),), Optimiser.RELATIVE_ADAM)
            for name in options.models
        }
    names = (TEACHER, *options.models) if options.pretrained else options.models
    return {name: _DEFAULT[name] for name in names}
