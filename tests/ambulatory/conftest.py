import numpy as np
import pytest


@pytest.fixture(scope="session")
def dense_kenward_roger():
    """The paper's formulas, where the covariance of the readings is a weighted sum of `parts`."""

    def adjust(x, inverse, phi, parts):
        """The fixed effects' covariance and degrees of freedom, and the SEs of the parts' weights."""
        xv = x @ inverse
        projected = [(inverse - xv.T @ phi @ xv) @ part for part in parts]
        weights = np.linalg.inv([[0.5 * np.vdot(a, b.T) for a in projected] for b in projected])
        p = [xv @ part @ xv.T for part in parts]
        correction = sum(
            weights[i, j] * (xv @ parts[i] @ inverse @ parts[j] @ xv.T - p[i] @ phi @ p[j])
            for i, j in np.ndindex(weights.shape)
        )
        slopes = np.array([(phi @ each @ phi).diagonal() / phi.diagonal() for each in p])
        df = 2 / (slopes * (weights @ slopes)).sum(0)
        return phi + 2 * phi @ correction @ phi, df, np.sqrt(weights.diagonal())

    return adjust
