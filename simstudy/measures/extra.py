"""Built-in measures that are written as a user's would be. conf/measures/ names them."""

from typing import Annotated

import numpy as np
import pandas as pd

from simstudy.contract import Between


def _errors(estimates: pd.DataFrame) -> np.ndarray:
    return estimates["estimate"].to_numpy() - estimates["truth"].to_numpy()


def median_bias(estimates: pd.DataFrame) -> float:
    """The median of the estimate less the true value."""
    return float(np.nanmedian(_errors(estimates)))


def mean_absolute_error(estimates: pd.DataFrame) -> float:
    """The mean distance of the estimate from the true value."""
    return float(np.nanmean(np.abs(_errors(estimates))))


def median_absolute_error(estimates: pd.DataFrame) -> float:
    """The median distance of the estimate from the true value."""
    return float(np.nanmedian(np.abs(_errors(estimates))))


def quantile(estimates: pd.DataFrame, q: Annotated[float, Between(0, 1)]) -> float:
    """A quantile of the estimates."""
    return float(np.nanquantile(estimates["estimate"].to_numpy(), q))


def time(estimates: pd.DataFrame) -> float:
    """The mean seconds that a usable fit took."""
    return float(np.nanmean(estimates["seconds"].to_numpy(float)))
