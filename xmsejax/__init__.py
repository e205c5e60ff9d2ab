"""Does a tuned, regularized estimator beat least squares here, by how much, and why?"""

from xmsejax._interrupt import let_ctrl_c_end_the_command

let_ctrl_c_end_the_command()

import jax

jax.config.update("jax_enable_x64", True)

from xmsejax import criteria, generators, kernels, plots, priors, semiparametric
from xmsejax.agreement import Alignment, alignment
from xmsejax.comparison import Comparison, compare
from xmsejax.criteria import Criterion, Terms
from xmsejax.delta import DeltaMSE, delta_mse
from xmsejax.design import Design, fir_regressors
from xmsejax.estimators import (
    ML,
    Bayes,
    EmpiricalBayes,
    Estimate,
    Explicit,
    JamesStein,
    Minimize,
    Regularized,
    TuningFreeRidge,
    estimate,
)
from xmsejax.identification import (
    FrequencyResponse,
    Gain,
    Model,
    ResidualCheck,
    StepResponse,
    Validation,
    fit,
)
from xmsejax.kernels import Free
from xmsejax.loss import band_weight
from xmsejax.metrics import acc, fit_percent
from xmsejax.simulation import Simulation, simulate
from xmsejax.status import Status
from xmsejax.studies import study
from xmsejax.theorem1 import SampledTerms
from xmsejax.tuning import TunedAlpha, tune_alpha
from xmsejax.xmse import XMSE, xmse_finite, xmse_limit

__version__ = "0.2.0"
__all__ = [
    "ML",
    "XMSE",
    "Alignment",
    "Bayes",
    "Comparison",
    "Criterion",
    "DeltaMSE",
    "Design",
    "EmpiricalBayes",
    "Estimate",
    "Explicit",
    "Free",
    "FrequencyResponse",
    "Gain",
    "JamesStein",
    "Minimize",
    "Model",
    "Regularized",
    "ResidualCheck",
    "SampledTerms",
    "Simulation",
    "Status",
    "StepResponse",
    "Terms",
    "TunedAlpha",
    "TuningFreeRidge",
    "Validation",
    "acc",
    "alignment",
    "band_weight",
    "compare",
    "criteria",
    "delta_mse",
    "estimate",
    "fir_regressors",
    "fit",
    "fit_percent",
    "generators",
    "kernels",
    "plots",
    "priors",
    "semiparametric",
    "simulate",
    "study",
    "tune_alpha",
    "xmse_finite",
    "xmse_limit",
]
