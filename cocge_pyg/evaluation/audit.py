"""Find wrong labels. A trained run cannot, since it has learnt its training rows by heart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg.config.settings import OWN_DATA_PRESET, Config
from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import PLAIN, LabelForm
from cocge_pyg.data.labels import Labels
from cocge_pyg.data.sources import DataSource, load_labels
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.out_of_fold import components, deal_folds, out_of_fold
from cocge_pyg.tasks.preparation import configured_encoder
from cocge_pyg.utils.devices import choose_device

FOLDS = 5
SURE = 0.9
# A wrong label is mostly another row's name, and this often any name at all.
_ANY_NAME = 0.2
# Classifiers know a rare name badly, so a name of n rows is granted this probability, over n.
_BENEFIT_OF_DOUBT = 0.01


@dataclass(frozen=True, kw_only=True)
class AuditedRow:
    """A row of labels, as the other rows see it.

    Attributes:
        image: The path of its photo; or its text, or the name of its row of features.
        where: Its place in the labels, such as a file and a line.
        label: The pair that it has.
        suggestion: The likeliest state and the likeliest object, which may be those of ``label``.
        label_probability, suggestion_probability: For each factor. They are NaN for a cell that was not judged.
        doubt: The log odds against the given name, for the factor where they are higher. They allow for a mistake's
            seldom being a rare name, and for the classifiers' knowing such names badly.
    """

    image: Path | str
    where: str
    label: Pair
    suggestion: Pair
    label_probability: tuple[float, ...]
    suggestion_probability: tuple[float, ...]
    doubt: float

    @property
    def name(self) -> str:
        """The photo's file name, or else ``image`` itself."""
        return self.image.name if isinstance(self.image, Path) else self.image


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The result of :func:`audit_labels`.

    Attributes:
        source: What the labels were read from.
        factors: Their words for "state" and "object".
        rows: All rows, the most doubtful first.
        image_folder, column, form: How the labels were read, so that corrections can be written alike.
    """

    source: Path
    factors: tuple[str, ...]
    rows: tuple[AuditedRow, ...]
    image_folder: Path = Path()
    column: str = "image"
    form: LabelForm = PLAIN

    @property
    def contradicted(self) -> list[AuditedRow]:
        """The rows whose suggestion differs from their label, the most doubtful first."""
        return [row for row in self.rows if row.suggestion != row.label]


def count_sure(audit: Audit) -> int:
    """How many rows get another name with a probability of at least ``SURE``."""
    return sum(
        any(
            suggested != given and chance >= SURE
            for given, suggested, chance in zip(row.label, row.suggestion, row.suggestion_probability, strict=True)
        )
        for row in audit.rows
    )


@dataclass(frozen=True)
class Evidence:
    """For one factor, an item a row; see :class:`AuditedRow`. ``doubt`` is ``[N]``."""

    suggestions: list[str]
    of_label: list[float]
    of_suggestion: list[float]
    doubt: Tensor


def audit_labels(data: DataSource, config: Config | None = None, *, progress: bool = False) -> Audit:
    """Rank rows by how strongly classifiers trained on the other rows contradict their labels.

    Any split in the labels is ignored. Rows of one group, and copies of one photo, never judge each other.
    A cell that is empty or has several names is not judged.

    Args:
        data: Labels, in any form that :func:`train` takes.
        config: Says how to read the labels and which backbone to use; by default the preset ``best``.
        progress: Whether to show a bar while features are extracted. Training reuses them from the cache.
    """
    config = config or Config.create(OWN_DATA_PRESET)
    if config.features is not None and config.input == "image":
        raise CocgeError("An audit takes an image's features from the image. Leave out the setting features.")
    labels = load_labels(
        data, config.columns, images=config.images, skip_bad_rows=config.skip_bad_rows, form=config.label_form()
    )
    units = [unit or row for row, unit in enumerate(labels.units())]
    if (count := len(set(units))) < 2 * FOLDS:
        raise CocgeError(
            f"{labels.source} has only {count} different images or groups, too few to judge each other. "
            f"Give at least {2 * FOLDS}."
        )
    encoder = configured_encoder(config, labels.features).to(choose_device(config.device))
    features = encoder.encode(labels.inputs, progress=progress)
    inputs, folds = components(features), deal_folds(units, FOLDS, config.seed)
    sides = [_weigh_factor(inputs, labels, side, folds) for side in range(len(labels.factors))]
    doubts = torch.stack([side.doubt for side in sides]).amax(dim=0).tolist()
    rows = [
        AuditedRow(
            image=labels.image_folder / entry.image if encoder.input == "image" else entry.image,
            where=entry.where,
            label=entry.pair,
            suggestion=tuple(side.suggestions[row] for side in sides),
            label_probability=tuple(side.of_label[row] for side in sides),
            suggestion_probability=tuple(side.of_suggestion[row] for side in sides),
            doubt=doubts[row],
        )
        for row, entry in enumerate(labels.entries)
    ]
    return Audit(
        source=labels.source,
        factors=labels.factors,
        rows=tuple(sorted(rows, key=lambda row: -row.doubt)),
        image_folder=labels.image_folder,
        column=next(iter(config.columns), config.input),
        form=labels.form,
    )


def _weigh_factor(inputs: Tensor, labels: Labels, side: int, folds: Tensor) -> Evidence:
    cells = [entry.pair[side] for entry in labels.entries]
    rows = [row for row, entry in enumerate(labels.entries) if len(labels.names(entry, side)) == 1]
    whole = Evidence(
        list(cells), [math.nan] * len(cells), [math.nan] * len(cells), torch.full((len(cells),), -math.inf)
    )
    if len(folds[rows].unique()) > 1:
        found = weigh_evidence(inputs[rows], [cells[row] for row in rows], folds[rows])
        whole.doubt[rows] = found.doubt
        for place, row in enumerate(rows):
            whole.suggestions[row], whole.of_label[row] = found.suggestions[place], found.of_label[place]
            whole.of_suggestion[row] = found.of_suggestion[place]
    return whole


def weigh_evidence(inputs: Tensor, names: Sequence[str], folds: Tensor) -> Evidence:
    """Judge one factor's ``names`` of the rows ``inputs [N, K]``, each by the other ``folds [N]``."""
    classes = sorted(set(names))
    index = {name: number for number, name in enumerate(classes)}
    given = torch.tensor([index[name] for name in names])
    chances = out_of_fold(inputs, given, folds)
    own, counts = chances.gather(1, given[:, None])[:, 0], torch.bincount(given)[given]
    others = chances.scatter(1, given[:, None], -torch.inf).logsumexp(dim=1)
    as_mistake = (1 - _ANY_NAME) * counts / len(given) + _ANY_NAME / len(classes)
    best, suggested = chances.max(dim=1)
    return Evidence(
        [classes[number] for number in suggested.tolist()],
        own.exp().tolist(),
        best.exp().tolist(),
        others - own.logaddexp((_BENEFIT_OF_DOUBT / counts).log()) + as_mistake.log(),
    )
