"""How each model is trained under each recipe."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from cxr_models.preprocessing import INPUT_SIDES
from cxr_models.training.options import Recipe, TrainingOptions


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
    capped: bool = False  #: whether it stops at `epochs`, however long a run is asked for

    def side(self, done: float) -> int:
        return [side for start, side in self.sides if start <= done][-1]


# Trained for long, a teacher learns the sources and the wrong labels by heart.
_TEACHERS = {
    "resnet teacher": Plan(18, 24, 4e-4, ((0, 128), (0.3, 160)), time_share=9, capped=True),
    "brief resnet teacher": Plan(5, 24, 4e-4, ((0, 160),), time_share=3, capped=True),
    "convnext teacher": Plan(5, 24, 2e-4, ((0, 160),), time_share=6, capped=True),
    "dinov2 teacher": Plan(6, 24, 1e-4, ((0, 168),), time_share=7, capped=True),
}
# Small inputs first: they cost a fraction as much, and most of what is learnt carries over.
_DEFAULT = {
    "cresnext": Plan(30, 24, 6e-4, ((0, 160), (0.3, 192), (0.6, 256)), time_share=36),
    "twoscale": Plan(30, 32, 1.5e-3, ((0, 224),), Optimiser.MUON, time_share=20),
    "focuscovid": Plan(
        30, 16, 1.5e-3, ((0, 128), (0.25, 160), (0.6, 224)), Optimiser.MUON, time_share=32
    ),
    "inasnet": Plan(30, 24, 2.5e-3, ((0, 160), (0.5, 224)), Optimiser.MUON, time_share=24),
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
    chosen = _plans(options)
    for name, plan in chosen.items():
        epochs = options.epochs or plan.epochs
        chosen[name] = replace(plan, epochs=min(epochs, plan.epochs) if plan.capped else epochs)
    return chosen


def _plans(options: TrainingOptions) -> dict[str, Plan]:
    if options.recipe == Recipe.PAPER:
        return {name: _paper(name) for name in options.models}
    if options.parent:
        return {
            name: Plan(5, 16, 1e-3, ((0, INPUT_SIDES[name]),), Optimiser.RELATIVE_ADAM)
            for name in options.models
        }
    teachers = _TEACHERS if options.pretrained else {}
    return teachers | {name: _DEFAULT[name] for name in options.models}
