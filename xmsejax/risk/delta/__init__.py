"""The finite-sample MSE difference from least squares, and its gradient."""

from xmsejax.risk.delta.interface import DeltaMSE, delta_mse

__all__ = ["DeltaMSE", "delta_mse"]
