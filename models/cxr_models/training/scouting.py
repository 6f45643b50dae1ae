"""Training the chest check. A site's retrained version inherits the result unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from sklearn.covariance import ShrunkCovariance
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cxr_models.architectures.scout import Scout
from cxr_models.chest_check import Kind
from cxr_models.arrays import Floats
from cxr_models.preprocessing import SCOUT_SIDE, resize, scout_input
from cxr_models.training.augment import annotate, random_affine, restyle, smooth_noise, warp
from cxr_models.training.devices import mixed_precision
from cxr_models.training.impostors import impostor
from cxr_models.training.pretrained import start_resnet18

_MASK_SIDE = SCOUT_SIDE // 4
#: The edge of known chests lies this far beyond the distance that 99% of held-out ones are within.
_DISTANCE_MARGIN = 1.35


@dataclass(frozen=True)
class ScoutExample:
    grey: Floats  #: a frame
    kind: Kind  #: FRONTAL, LATERAL or OTHER; the other kinds are made from frontals
    group: str  #: its source or body part; small groups are drawn more than their share
    small_child: bool = False
    lungs: Floats | None = None


def train_scout(
    examples: Sequence[ScoutExample], steps: int, seed: int, progress: Callable[[int, float], None]
) -> Scout:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    scout = Scout()
    start_resnet18(scout.trunk)
    scout.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(scout.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.2e-3, steps, pct_start=0.1)
    masked = _drawer([e for e in examples if e.lungs is not None], rng)
    frontal, lateral, other = (
        _drawer([e for e in examples if e.kind is kind], rng)
        for kind in (Kind.FRONTAL, Kind.LATERAL, Kind.OTHER)
    )
    for step in range(steps):
        drawn = masked(8) + frontal(9) + lateral(3) + other(6)
        drawn += [_spoil(example, rng) for example in frontal(6)]
        loss = _loss(scout, drawn, rng)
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


def _spoil(chest: ScoutExample, rng: Generator) -> ScoutExample:
    grey = resize(chest.grey, SCOUT_SIDE, SCOUT_SIDE)
    match rng.integers(4):
        case 0:
            return ScoutExample(1 - grey, Kind.INVERTED, chest.group)
        case 1:
            return ScoutExample(
                np.rot90(grey, int(rng.integers(1, 4))).copy(), Kind.ROTATED, chest.group
            )
        case _:
            return ScoutExample(impostor(grey, rng), Kind.OTHER, chest.group)


def _augment(example: ScoutExample, rng: Generator) -> tuple[Floats, Floats]:
    grey = resize(example.grey, 160, 160)
    if example.kind is Kind.OTHER and rng.random() < 0.4:
        grey = np.rot90(grey, int(rng.integers(4))).copy()
    if example.kind in (Kind.OTHER, Kind.LATERAL) and rng.random() < 0.1:
        grey = 1 - grey
    if example.lungs is not None and rng.random() < 0.4:
        # A consolidated lung is still lung.
        patches = np.clip(smooth_noise(rng, 4, 160), 0, 1) * resize(example.lungs, 160, 160)
        grey = grey + patches * np.maximum(np.quantile(grey[::4, ::4], 0.8) - grey, 0) * 0.85
    if example.lungs is not None and rng.random() < 0.4:
        # Bowel gas is not, and the outlined images show little abdomen.
        below = np.maximum.accumulate(lungs := resize(example.lungs, 160, 160)) - lungs
        gas = np.clip(smooth_noise(rng, int(rng.integers(6, 16)), 160) - 0.3, 0, 1)
        grey = grey * (1 - gas * np.clip(below.cumsum(0) / 8 - 0.7, 0, 1) * rng.uniform(0.2, 0.6))
    zoom = (0.85, 1.5) if rng.random() < 0.5 else (0.9, 1.1)
    affine = random_affine(rng, degrees=25, zoom=zoom, shear=0.05, shift=0.16 * zoom[1] ** 2 - 0.1)
    fill = (None, None, 0.0, 0.0, rng.random())[rng.integers(5)]
    grey = warp(grey.astype(np.float32), affine, SCOUT_SIDE, fill)
    grey = restyle(grey, rng) if rng.random() < 0.8 else grey
    grey = annotate(grey, rng) if rng.random() < 0.4 else grey
    lungs = np.zeros((1, 1), np.float32) if example.lungs is None else example.lungs
    return scout_input(grey), resize(warp(lungs, affine, SCOUT_SIDE, 0.0), _MASK_SIDE, _MASK_SIDE)


def _loss(scout: Scout, drawn: Sequence[ScoutExample], rng: Generator) -> Tensor:
    images, masks = zip(*(_augment(example, rng) for example in drawn), strict=True)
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
        + 4 * mask_loss[outlined].mean()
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
    inputs = torch.from_numpy(np.stack([_augment(chest, rng)[0] for chest in chests]))
    embeddings = torch.cat([scout.embed(batch)[0] for batch in torch.split(inputs, 32)])
    gaussian = ShrunkCovariance(shrinkage=0.05).fit(embeddings.double().numpy())
    scout.centre.copy_(torch.from_numpy(gaussian.location_))
    scout.whitening.copy_(torch.from_numpy(np.linalg.cholesky(gaussian.precision_)))
    inputs = torch.from_numpy(np.stack([scout_input(grey) for grey in held_out]))
    distances = torch.cat([scout(batch)[1] for batch in torch.split(inputs, 32)])
    scout.whitening /= distances.quantile(0.99) * _DISTANCE_MARGIN
