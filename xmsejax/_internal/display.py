"""How results show in a terminal and a notebook."""

from typing import ClassVar

import jax
import numpy as np
lazy import pandas as pd

from xmsejax._internal.arrays import Index, is_traced
from xmsejax.status import Status


class Tabular:
    """One problem's result shows as its ``table`` and a caption. A batched or traced one shows its fields."""

    status: Index

    @property
    def table(self) -> pd.DataFrame:
        raise NotImplementedError

    def _caption(self) -> str:
        raise NotImplementedError

    def _is_single(self) -> bool:
        is_array = isinstance(self.status, jax.Array | np.ndarray | np.generic)
        return is_array and self.status.shape == () and self.status.dtype.kind == "i" and not is_traced(self)

    def _require_single(self) -> None:
        if not self._is_single():
            raise ValueError("this needs the result of one problem, outside jit and vmap")

    def __repr__(self) -> str:
        if not self._is_single():
            return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"
        return f"{self.table.to_string(float_format='{:.5g}'.format, na_rep='-')}\n{self._caption()}"

    def _repr_html_(self) -> str | None:
        if not self._is_single():
            return None
        return f"{self.table.to_html(float_format='{:.5g}'.format, na_rep='-')}<p>{self._caption()}</p>"


class Scalars(Tabular):
    """A result whose table has the fields named in ``_shown``, with a row for each entry."""

    _shown: ClassVar[tuple[str, ...]]

    @property
    def table(self) -> pd.DataFrame:
        """The main numbers by name."""
        self._require_single()
        rows = {}
        for name in self._shown:
            for path, leaf in jax.tree.leaves_with_path(getattr(self, name)):
                for index, number in np.ndenumerate(leaf):
                    rows[f"{name}{jax.tree_util.keystr(path)}{list(index) or ''}"] = float(number)
        return pd.Series(rows).to_frame(type(self).__name__)

    def _caption(self) -> str:
        status = Status(int(self.status))
        return f"{status.name}: {status.message}."
