"""Bring what earlier releases stored into today's form, as it is loaded. Nothing else knows an old format."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from PIL import Image
from torch import Tensor

from cocge_pyg.pixels.appearance import is_ordinary
from cocge_pyg.utils.storage import Record, unpack

# Release 0.1 took the bias with the best harmonic mean, which values seen and unseen pairs alike.
_BALANCED_SHARE = 0.5


def checkpoint(record: Record) -> Record:
    return {"is_refitted": False} | record | {"unseen_share": record.get("unseen_share") or _BALANCED_SHARE}


def training_state(record: Record) -> Record:
    if record["version"] >= 3:
        return record
    rows = record["history"]
    # The first tuned epoch replaced the frozen model, however good that was.
    tuned = [row for row in rows if row.get("tuned")]
    best = max(tuned or rows, key=lambda row: (row.get("criterion", 0), row.get("seen_only") or 0))
    calibration = {
        "bias": best.get("calibration_bias", best["bias"]),
        "temperature": best["calibration_temperature"],
        "unseen_share": best.get("unseen_share") or _BALANCED_SHARE,
    }
    kept = {"epoch": best["epoch"], "calibration": calibration, "threshold": best["threshold"]}
    return {"crop_mode": "center", "passed_over": len(rows) - len(tuned) if tuned else 0, "kept": kept} | record


def split(record: Record) -> Record:
    """It did not say which splits the user gave, so the table that the run goes on with decides."""
    empty: Record = {"left_out": [], "separator": None, "gaps": {}, "units": {}, "photos": {}}
    return {"dealt": ["val", "test"], "input": "image", **empty} | record


def run_description(record: Record) -> Record:
    return {"own_labels": False, "word_sources": []} | record


def refitted_model(run: Path) -> Path | None:
    """Up to release 0.2, a refit was a run of its own, and the outer run's model the one that saw only ``train``."""
    model = run / "refit" / "model.safetensors"
    return model if model.exists() and model.with_name("result.json").exists() else None


def caption_settings(record: Mapping[str, object]) -> Record:
    return {**record, "block_loops": bool(record.get("block_loops"))}


def captioner(record: Record) -> Record:
    return {"open_words": []} | record


def cached_features(
    root: Path, fingerprint: str, width: int, wanted: Mapping[str, Path]
) -> Iterator[tuple[list[str], Tensor]]:
    """The keys and rows ``[N, width]`` that the cache of release 0.1 has for the ``wanted`` images.

    That release misread the colours of unusual files. It kept no checksums, but a crash leaves zeros at a row's end.
    """
    for shard in sorted((root / "features-v1" / fingerprint).glob("*.safetensors")):
        with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
            tensors, record = unpack(shard.read_bytes(), source=shard, kind="cocge features", version=1)
            keys, features = record["images"], tensors["features"].float()
            is_whole = (features.isfinite().all(dim=1) & features[:, -8:].any(dim=1)).tolist()
            rows = [row for row, key in enumerate(keys) if key in wanted and is_whole[row]]
            rows = [row for row in rows if is_ordinary_file(wanted[keys[row]])]
            if rows and features.shape == (len(keys), width):
                yield [keys[row] for row in rows], features[rows]


def is_ordinary_file(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return is_ordinary(image)
    except Exception:  # Decoding it will say what is wrong.
        return False
