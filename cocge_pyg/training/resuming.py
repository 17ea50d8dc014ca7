"""The file from which a run goes on, and the settings that may change when it does."""

from typing import NamedTuple

from torch import Tensor

from cocge_pyg import migrations
from cocge_pyg.config.sections import SETTINGS
from cocge_pyg.config.settings import Config
from cocge_pyg.errors import CocgeError
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.training.schedule import Schedule
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.storage import Record, pack, restoring, unpack, write_atomically

_KIND, _VERSION = "cocge training state", 3


class State(NamedTuple):
    tensors: dict[str, Tensor]
    record: Record


def save_state(folder: RunFolder, state: State) -> None:
    write_atomically(folder.state, pack(*state, kind=_KIND, version=_VERSION))


def saved_state(folder: RunFolder, config: Config, team: Team) -> State | None:
    """The leader's, if the run has started. ``config`` must train the same thing."""
    path = folder.state
    # An empty file is damaged, and must not pass for a run that has not started.
    saved = team.leaders_bytes((path.read_bytes() or b" ") if team.leads and path.exists() else b"")
    if not saved:
        return None
    tensors, record = unpack(saved, source=path, kind=_KIND, version=_VERSION)
    with restoring(path):
        old, new = Config.from_record(record["config"]).to_dict(), config.to_dict()
        record = migrations.training_state(record)
        rules = ("always",) if Schedule(config, history=record["history"]).tuned_epochs else ("always", "until tuning")
    free = {name for name, setting in SETTINGS.items() if setting.changes in rules}
    for name in new:
        if name not in free and old.get(name) != new[name]:
            raise CocgeError(
                f"{folder.path} was trained with {name}={old.get(name)!s:.80}, not {new[name]!s:.80}. "
                "Resume with the same settings, or choose another --out."
            )
    return State(tensors, record)
