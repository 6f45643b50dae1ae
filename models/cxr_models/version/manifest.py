"""Manifest format 2: a version's findings, and the networks that score them."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from cxr_models.findings import Finding, Key, Record, Share

#: The networks that this project trains, and what a reader is shown as their names.
NETWORK_TITLES = {
    "cresnext": "CResNeXt",
    "twoscale": "2Scale",
    "focuscovid": "FocusCovid",
    "inasnet": "INASNET",
}
CHEST_CHECK = "chest_check"


class View(StrEnum):
    """What a network is shown."""

    LUNGS = "lungs"  #: cropped to the lungs and equalised, with all else faded out
    CHEST = "chest"  #: a little wider, with the chest wall and the diaphragm left in
    PICTURE = "picture"  #: the whole picture from 0 to 1, squeezed square


class InputRecipe(Record):
    view: View
    size: int = Field(ge=8, le=2048)
    channels: int = Field(1, ge=1, le=4)  #: copies of the grey
    mean: tuple[float, ...] = (0,)  #: one for all channels, or one for each
    std: tuple[float, ...] = (1,)
    binary_pattern: bool = False  #: whether the grey's local binary pattern follows as a channel

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels + self.binary_pattern, self.size, self.size


class Activation(StrEnum):
    """What turns a network's output into scores."""

    SIGMOID = "sigmoid"
    SOFTMAX = "softmax"
    NONE = "none"
    #: Format 1's three classes. Index 0 is any but the first, and 1 the last against the second.
    NESTED = "nested"


class Calibration(Record):
    """Platt scaling of log-odds."""

    scale: float = 1
    bias: float = 0


class Output(Record):
    """One network's part in one finding. For a kind of another finding, it is given that one."""

    index: int = Field(ge=0)
    calibration: Calibration = Calibration()
    weight: float = 1  #: in the ensemble, on the calibrated log-odds
    heat: bool = False  #: whether the heat output's map at `index` is shown


class Network(Record):
    """One graph, in the file `<name>.onnx`."""

    input: InputRecipe
    activation: Activation = Activation.SIGMOID
    scores_output: str = "logits"  #: [N, K]
    heat_output: str | None = None  #: [N, K, height, width]
    outputs: dict[Key, Output]  #: by finding


class Manifest(Record):
    format: Literal[2] = 2
    findings: tuple[Finding, ...]  #: parents before their kinds
    networks: dict[Key, Network]
    #: of the ensemble, by finding
    calibration: dict[Key, Calibration] = Field(default_factory=dict)
    #: By finding, the 5th, 10th ... 95th percentiles of the scores of chests without it.
    expected_scores: dict[Key, tuple[Share, ...]] = Field(default_factory=dict)
    finds_exposed_field: bool = True  #: whether its chest check has learnt collimated pictures
    data_fingerprint: str = ""
    seen_patients: tuple[str, ...] = ()  #: `keys_of` each example in train or val, parents' too
    #: on val, with the served graphs
    metrics: dict[str, float] = Field(default_factory=dict)
    #: the options that it was trained with
    training: dict[str, str] = Field(default_factory=dict)
    parent: str | None = None
    #: SHA-256 of each graph
    files: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        keys = [finding.key for finding in self.findings]
        scored = {key for network in self.networks.values() for key in network.outputs}
        if not keys or sorted(keys) != sorted(scored):
            raise ValueError("each finding must be declared once, and be scored by a network")
        if any(each.parent not in (None, *keys[:at]) for at, each in enumerate(self.findings)):
            raise ValueError("a finding must come after its parent")
        return self
