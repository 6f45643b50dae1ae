"""How each model is trained under each recipe."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from cxr_models.training.options import Recipe, TrainingOptions
from cxr_models.version.manifest import InputRecipe, View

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
    degrees: float = 10
    zoom: tuple[float, float] = (0.92, 1.08)
    shear: float = 0.04
    shift: float = 0.05


@dataclass(frozen=True)
class Plan:
    input: InputRecipe
    epochs: float
    batch: int
    rate: float
    optimiser: Optimiser = Optimiser.ADAM
    schedule: Schedule = Schedule.WARM_UP_THEN_DECAY
    geometry: Geometry | None = Geometry()
    #: Pairs of a fraction done, and the smaller input size that is used until then.
    early_sizes: tuple[tuple[float, int], ...] = ()
    taught: bool = False  #: by the teacher
    #: Whether `targets`, `batches` and `objective` take their measures against learning the source.
    robust: bool = True
    l2: float = 0
    smoothing: float = 0.01
    time_share: float = 1
    capped: bool = False  #: whether it stops at `epochs`, however long a run is asked for

    def size(self, done: float) -> int:
        """The side of the input at this point of the run."""
        return next((size for until, size in self.early_sizes if done < until), self.input.size)


def _lungs(size: int) -> InputRecipe:
    return InputRecipe(view=View.LUNGS, size=size)


def _chest(size: int, *, pattern: bool = False) -> InputRecipe:
    return InputRecipe(view=View.CHEST, size=size, binary_pattern=pattern)


# Trained for long, a teacher learns the sources and the wrong labels by heart.
_TEACHER = Plan(_chest(160), 2.5, 24, 4e-4, time_share=9, capped=True)
# They differ in view and in the samples drawn, so that they do not all make the same mistakes.
# Small inputs come first: they cost a fraction as much, and most of what is learnt carries over.
_DEFAULT = {
    "cresnext": Plan(_lungs(256), 12, 16, 4e-4, early_sizes=((0.5, 192),), time_share=18),
    "twoscale": Plan(_chest(224, pattern=True), 12, 24, 1e-3, Optimiser.MUON, time_share=9),
    "focuscovid": Plan(
        _lungs(224), 12, 16, 1e-3, Optimiser.MUON, early_sizes=((0.55, 160),), time_share=16
    ),
    "inasnet": Plan(
        _chest(224), 12, 16, 1.5e-3, Optimiser.MUON, early_sizes=((0.4, 160),), time_share=14
    ),
}


def _paper(name: str, recipe: InputRecipe) -> Plan:
    plain = Plan(
        recipe, 100, 15, 3e-3, schedule=Schedule.CONSTANT, geometry=None, robust=False, smoothing=0
    )
    if name in ("cresnext", "twoscale"):
        return plain  # The paper names no optimiser, and does not augment its cross-validated set.
    geometry = Geometry(degrees=20, zoom=(0.8, 1.2), shear=0.2, shift=0)
    plan = replace(
        plain, epochs=65, batch=16, rate=5e-4, schedule=Schedule.PLATEAU, geometry=geometry
    )
    # INASNET's paper states label smoothing and nothing else, so it borrows FocusCovid's recipe.
    return replace(plan, l2=1e-4) if name == "focuscovid" else replace(plan, smoothing=0.1)


def plans(options: TrainingOptions) -> dict[str, Plan]:
    """What to train, the teacher first."""
    students = {name: _student(name, options) for name in options.models}
    taught = any(plan.taught for plan in students.values())
    chosen = ({TEACHER: _TEACHER} if taught else {}) | students
    for name, plan in chosen.items():
        epochs = options.epochs or plan.epochs
        chosen[name] = replace(plan, epochs=min(epochs, plan.epochs) if plan.capped else epochs)
    return chosen


def _student(name: str, options: TrainingOptions) -> Plan:
    plan = _DEFAULT[name]
    recipe = options.parent.manifest.networks[name].input if options.parent else plan.input
    if options.recipe == Recipe.PAPER:
        return _paper(name, recipe)
    if options.parent:
        return Plan(recipe, 5, 16, 1e-3, Optimiser.RELATIVE_ADAM)
    return replace(plan, taught=options.pretrained)
