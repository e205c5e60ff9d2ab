"""A folder of finished pieces. ``docs/scaling.md`` describes the format."""

import hashlib
import io
import json
import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xmsejax._internal.storage import UNFINISHED, describe, write_whole
from xmsejax.sampling import BLOCK
from xmsejax.simulation import Totals
from xmsejax.studies.pieces import Piece, Plan, run_pieces

VERSION = 1
_MANIFEST = "study.json"
_PROBED_ROWS = 4


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    identity: str
    piece_sizes: list[int]
    layout: Any

    @classmethod
    def open(cls, folder: Path, plan: Plan, estimators: int, client: Any) -> Checkpoint:
        """Continue in a folder of this study, or start in an empty one. Any other is left untouched."""
        stored, fingerprint = _read_manifest(folder), _fingerprint(plan)
        different = ValueError(f"checkpoint {folder} belongs to a different study: name another folder")
        if stored and stored["fingerprint"] != fingerprint:
            raise different
        probes = _probe(plan, estimators, client)
        sums = [totals.sums.tolist() for totals in probes.values()]
        if not stored:
            sizes = [plan.piece_size(job) for job in plan.jobs]
            stored = {"version": VERSION, "fingerprint": fingerprint, "probes": sums, "piece_sizes": sizes}
            folder.mkdir(parents=True, exist_ok=True)
            _write(folder / _MANIFEST, stored | {"checksum": _digest(stored)})
        # Releases and devices may search differently. Only a user's code needs the closest watch.
        own = np.array([[_has_user_code(plan.jobs[row].trial.estimator)] for row in probes])
        if not np.allclose(sums, stored["probes"], rtol=np.where(own, 1e-6, 1e-2), atol=0, equal_nan=True):
            raise different
        return cls(folder, _digest(stored), stored["piece_sizes"], jax.tree.structure(probes[0]))

    def _path(self, piece: Piece) -> Path:
        return self.folder / f"{piece.row}-{piece.first}-{piece.stop}.json"

    def save(self, piece: Piece, totals: Totals) -> None:
        values = [leaf.tolist() for leaf in jax.tree.leaves(totals)]
        _write(self._path(piece), {"totals": values, "checksum": _digest([self.identity, piece, values])})

    def load(self, piece: Piece) -> Totals | None:
        """The piece's totals, unless its file is missing, damaged or copied from elsewhere."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored = json.loads(self._path(piece).read_bytes())
            if stored["checksum"] == _digest([self.identity, piece, stored["totals"]]):
                return self.layout.unflatten(map(np.array, stored["totals"]))
        return None


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    if not folder.exists() or (folder.is_dir() and all(p.suffix == UNFINISHED for p in folder.iterdir())):
        return None
    try:
        stored = json.loads((folder / _MANIFEST).read_bytes())
        version = stored["version"]
        intact = stored.pop("checksum", None) == _digest(stored)
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        version, intact = VERSION, False
    if version != VERSION:
        raise ValueError(f"checkpoint {folder} has format version {version}, and this reads only {VERSION}")
    if not intact:
        raise ValueError(
            f"checkpoint {folder} is not empty and has no intact {_MANIFEST}: name another folder"
        )
    return stored


def _fingerprint(plan: Plan) -> str:
    """A hash of every setting that changes the results. A user's function enters by its name alone."""
    digest = hashlib.sha256(plan.key_kind.encode())
    for trial, replications in plan.jobs:
        # The last bits of a QR factor differ between processors.
        lengths = np.linalg.norm(trial.design.R, axis=0, keepdims=True)
        R = np.round(np.r_[trial.design.R / lengths, np.log(lengths)], 8) + 0.0
        leaves, layout = jax.tree.flatten((replace(trial, design=replace(trial.design, R=R)), replications))
        digest.update(describe(f"{layout} {[np.shape(leaf) for leaf in leaves]}").encode())
        digest.update(b"".join(np.asarray(leaf).tobytes() for leaf in leaves))
    return digest.hexdigest()


def _probe(plan: Plan, estimators: int, client: Any) -> dict[int, Totals]:
    """The first draws of a few rows of each estimator, by row.

    They tell apart functions of one name, whether the code, a closure or a global variable has changed.
    """
    rows = np.arange(len(plan.jobs)).reshape(estimators, -1)
    chosen = rows[:, np.unique(np.linspace(0, rows.shape[1] - 1, _PROBED_ROWS).astype(int))]
    pieces = [Piece(row, 0, BLOCK) for row in chosen.ravel().tolist()]
    found = dict(run_pieces(plan, pieces, client))
    return {piece.row: found[piece] for piece in pieces}


def _has_user_code(estimator: Any) -> bool:
    """Whether it holds a class or function from outside this package. A pickler visits them all."""
    packages = set()

    class Visitor(pickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            if callable(part):
                # A wrapper can borrow a function's module name, but not its globals.
                module = getattr(part, "__globals__", {}).get("__name__") or getattr(part, "__module__", "")
                packages.add(str(module).partition(".")[0])
            return "seen" if callable(part) or isinstance(part, np.ndarray | np.generic | jax.Array) else None

    Visitor(io.BytesIO()).dump(estimator)
    return packages != {"xmsejax"}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _write(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content).encode())
