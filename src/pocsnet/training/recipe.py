"""What a user can choose about training. Importing this does not import PyTorch."""

from dataclasses import dataclass
from enum import StrEnum

from pocsnet.errors import InputError
from pocsnet.model.kinds import Features

HEADS = 8  # of attention; every width is a multiple of this
# Not every shipped CPU: the many unchecked out-of-order models would crowd out the measured ones.
DEFAULT_CPUS = (
    *("atom", "cortex-a510", "cortex-a53", "cortex-a55"),
    *("haswell", "sifive-u74", "spacemit-x60"),
)


class Encoder(StrEnum):
    MLP = "mlp"
    CONV = "conv"
    LSTM = "lstm"
    GRU = "gru"
    GCN = "gcn"
    SAGE = "sage"
    TRANSFORMER = "transformer"


class Mode(StrEnum):
    """What the network learns from."""

    SUPERVISED = "supervised"  # each block's label, or the compiler's order if it has none
    SEMI = "semi"  # a teacher's label where there is one, else a search from the model's own order
    REINFORCEMENT = "reinforcement"  # the simulated cycles of sampled orders


class Decode(StrEnum):
    """How a doubly stochastic matrix becomes an order."""

    VALID = "valid"  # the best order that breaks no dependency
    HUNGARIAN = "hungarian"  # the paper's matching, which knows nothing of dependencies


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


@dataclass(frozen=True)
class Architecture:
    features: Features = Features.TIMING
    encoder: Encoder = Encoder.SAGE
    width: int = 64
    depth: int = 4
    dropout: float = 0.0
    sweeps: int = 3  # of POPOCS; 0 leaves the projection out
    isa: str = ""  # the one instruction set that code features are learnt for

    def __post_init__(self) -> None:
        _require(self.encoder in list(Encoder), f"the encoders are {', '.join(Encoder)}")
        _require(
            0 < self.width <= 4096 and self.width % HEADS == 0,
            f"width must be a multiple of {HEADS}, up to 4096, not {self.width}",
        )
        _require(0 < self.depth <= 64, f"depth must be 1 to 64, not {self.depth}")
        _require(0 <= self.dropout < 1, f"dropout must be from 0 to below 1, not {self.dropout}")
        least = int(self.features == Features.CODE)
        _require(self.sweeps >= least, f"{self.features} features need {least} or more sweeps")


@dataclass(frozen=True)
class Recipe:
    mode: Mode = Mode.SUPERVISED
    cpus: tuple[str, ...] = ()  # for blocks whose label names none; empty means DEFAULT_CPUS
    steps: int = 2000
    minutes: float | None = None  # the run ends at whichever limit comes first
    batch: int = 2048  # instructions in each step of each process
    rate: float = 2e-3
    weight_decay: float = 0.01
    seed: int = 0
    entropy: float = 0.1  # its weight in reinforcement, which falls to zero as the rate does

    def __post_init__(self) -> None:
        for name in ("steps", "minutes", "batch", "rate"):
            value = getattr(self, name)
            _require(value is None or value > 0, f"{name} must be positive, not {value}")
        _require(self.weight_decay >= 0, "weight decay must not be negative")
        _require(self.entropy >= 0, "the weight of the entropy must not be negative")
        _require(0 <= self.seed < 1 << 64, f"seed must be from 0 to below 2^64, not {self.seed}")
