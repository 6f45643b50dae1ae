"""Training the network of the chest check."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from sklearn.covariance import ShrunkCovariance
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cxr_models.architectures.scout import Scout
from cxr_models.arrays import Floats
from cxr_models.chest_check import Kind
from cxr_models.preprocessing import SCOUT_SIDE, frame, resize, scout_input
from cxr_models.training.augment import annotate, random_affine, restyle, smooth_noise, warp
from cxr_models.training.chest_check import damage
from cxr_models.training.chest_check.non_chests import non_chest
from cxr_models.training.devices import mixed_precision
from cxr_models.training.pretrained import start_resnet18

_MASK_SIDE = SCOUT_SIDE // 4
#: Examples are held and changed at this size.
SIDE = 160
#: A chest that has lost more than the first share of its lungs is incomplete. One that has lost
#: less than the second is whole, and those between teach nothing.
_MUCH_LOST, _LITTLE_LOST = 0.2, 0.04
#: The edge of known chests lies this far beyond the distance that 99% of held-out ones are within.
_DISTANCE_MARGIN = 1.35


@dataclass(frozen=True)
class ScoutExample:
    grey: Floats  #: a frame, squeezed to SIDE
    kind: Kind  #: FRONTAL, LATERAL or OTHER; the other kinds are made from frontals
    group: str  #: its source or body part; small groups are drawn more than their share
    small_child: bool = False
    lungs: Floats | None = None  #: of every frontal
    drawn_lungs: bool = False  #: by a person, and not by an earlier chest check


def train_scout(
    examples: Sequence[ScoutExample], steps: int, seed: int, progress: Callable[[int, float], None]
) -> Scout:
    """Train from ImageNet weights. `progress` is given each step and its loss."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    scout = Scout()
    start_resnet18(scout.trunk)
    scout.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(scout.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.2e-3, steps, pct_start=0.1)
    masked = _drawer([e for e in examples if e.drawn_lungs], rng)
    frontal, lateral, other = (
        _drawer([e for e in examples if e.kind is kind], rng)
        for kind in (Kind.FRONTAL, Kind.LATERAL, Kind.OTHER)
    )

    def batch() -> list[ScoutExample]:
        shown = [
            _varied(example, rng) for example in masked(3) + frontal(12) + lateral(2) + other(5)
        ]
        shown += [_varied(_not_upright_chest(example, rng), rng) for example in frontal(4)]
        return [_as_served(each) for each in shown + [_damaged(e, rng) for e in frontal(6)]]

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(batch)
        for step in range(steps):
            shown, ahead = ahead.result(), pool.submit(batch)
            loss = _loss(scout, shown)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
            progress(step, loss.item())
    return scout.eval()


def _drawer(pool: Sequence[ScoutExample], rng: Generator) -> Callable[[int], list[ScoutExample]]:
    _, group, sizes = np.unique([e.group for e in pool], return_inverse=True, return_counts=True)
    weights = sizes[group] ** -0.5
    return lambda count: [pool[i] for i in rng.choice(len(pool), count, p=weights / weights.sum())]


def _not_upright_chest(chest: ScoutExample, rng: Generator) -> ScoutExample:
    match rng.integers(4):
        case 0:
            return ScoutExample(1 - chest.grey, Kind.INVERTED, chest.group)
        case 1:
            turned = np.rot90(chest.grey, int(rng.integers(1, 4))).copy()
            return ScoutExample(turned, Kind.ROTATED, chest.group)
        case _:
            return ScoutExample(non_chest(chest.grey, rng), Kind.OTHER, chest.group)


def _damaged(chest: ScoutExample, rng: Generator) -> ScoutExample:
    chest = _varied(chest, rng, collimated=0.05)
    assert chest.lungs is not None
    while True:
        grey, lost = damage.damaged(chest.grey, rng)
        share = (lost * chest.lungs).sum() / (chest.lungs.sum() + 1e-6)
        if share < _LITTLE_LOST:
            return replace(chest, grey=grey)
        if share > _MUCH_LOST:
            return ScoutExample(grey, Kind.INCOMPLETE, chest.group)


def _varied(example: ScoutExample, rng: Generator, collimated: float = 0.25) -> ScoutExample:
    """The same kind of image, from another patient position, maker and collimation."""
    grey = example.grey.astype(np.float32)
    lungs = np.zeros_like(grey) if example.lungs is None else example.lungs.astype(np.float32)
    if example.kind is Kind.OTHER and rng.random() < 0.4:
        grey = np.rot90(grey, int(rng.integers(4))).copy()
    if example.kind in (Kind.OTHER, Kind.LATERAL) and rng.random() < 0.1:
        grey = 1 - grey
    if example.lungs is not None and rng.random() < 0.3:
        grey = damage.opacified(grey, lungs, rng)
    if example.lungs is not None and rng.random() < 0.2:  # Bowel gas is not lung.
        below = np.maximum.accumulate(lungs) - lungs
        gas = np.clip(smooth_noise(rng, int(rng.integers(6, 16)), SIDE) - 0.3, 0, 1)
        grey = grey * (1 - gas * np.clip(below.cumsum(0) / 8 - 0.7, 0, 1) * rng.uniform(0.2, 0.6))
    zoom = (0.85, 1.4) if rng.random() < 0.35 else (0.82, 1.08)
    affine = random_affine(rng, degrees=22, zoom=zoom, shear=0.05, shift=0.16 * zoom[1] ** 2 - 0.1)
    fill = (None, None, 0.0, 0.0, rng.random())[rng.integers(5)]
    grey, lungs = warp(grey.astype(np.float32), affine, SIDE, fill), warp(lungs, affine, SIDE, 0.0)
    grey = restyle(grey, rng) if rng.random() < 0.7 else grey
    grey = annotate(grey, rng) if rng.random() < 0.3 else grey
    if example.lungs is not None and rng.random() < 0.06:
        grey = damage.shuttered(grey, lungs, rng)
    if rng.random() < collimated:
        grey, lungs = damage.collimated(grey, lungs, rng)
    return replace(example, grey=grey, lungs=None if example.lungs is None else lungs)


def _as_served(example: ScoutExample) -> ScoutExample:
    """With the network's input for `grey`, and its target for `lungs`."""
    grey, box = frame(np.rint(example.grey.clip(0, 1) * 255).astype(np.uint8))
    lungs = example.lungs
    if lungs is not None:
        lungs = resize(box.cut(lungs, SCOUT_SIDE), _MASK_SIDE, _MASK_SIDE)
    return replace(example, grey=scout_input(grey), lungs=lungs)


def _loss(scout: Scout, drawn: Sequence[ScoutExample]) -> Tensor:
    images, nothing = [e.grey for e in drawn], np.zeros((_MASK_SIDE, _MASK_SIDE), np.float32)
    masks = [nothing if e.lungs is None else e.lungs for e in drawn]
    with mixed_precision(torch.device("cpu")):
        embedding, lungs = scout.embed(torch.from_numpy(np.stack(images)))
    embedding = embedding.float()
    kinds = torch.tensor([e.kind for e in drawn])
    frontal = kinds == Kind.FRONTAL
    children = torch.tensor([float(e.small_child) for e in drawn])
    outlined = torch.tensor([e.lungs is not None for e in drawn])
    mask_loss = binary_cross_entropy_with_logits(
        lungs[:, 0].float(), torch.from_numpy(np.stack(masks)), reduction="none"
    ).mean((1, 2))
    child_loss = binary_cross_entropy_with_logits(scout.child(embedding)[:, 0], children, frontal)
    return (
        cross_entropy(scout.kind(embedding), kinds, label_smoothing=0.02)
        + 8 * mask_loss[outlined].mean()
        + 0.3 * mask_loss[kinds == Kind.OTHER].mean()
        + 0.5 * child_loss
    )


@torch.no_grad()
def fit_distance(
    scout: Scout, trained_on: Sequence[ScoutExample], held_out: Sequence[Floats]
) -> None:
    """Model the known chests' embeddings as a Gaussian, and set its edge on held-out frames."""
    rng = np.random.default_rng(0)
    chests = _drawer([e for e in trained_on if e.kind is Kind.FRONTAL], rng)(2000)
    inputs = torch.from_numpy(
        np.stack([_as_served(_varied(chest, rng, 0.1)).grey for chest in chests])
    )
    embeddings = torch.cat([scout.embed(batch)[0] for batch in torch.split(inputs, 32)])
    gaussian = ShrunkCovariance(shrinkage=0.05).fit(embeddings.double().numpy())
    scout.centre.copy_(torch.from_numpy(gaussian.location_))
    scout.whitening.copy_(torch.from_numpy(np.linalg.cholesky(gaussian.precision_)))
    inputs = torch.from_numpy(np.stack([scout_input(grey) for grey in held_out]))
    distances = torch.cat([scout(batch)[1] for batch in torch.split(inputs, 32)])
    scout.whitening /= distances.quantile(0.99) * _DISTANCE_MARGIN
