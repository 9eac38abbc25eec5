from simstudy import Estimate, Fit, FitError, Sample


def draw(rng, n):
    return Sample(rng.random(n), truth={"mean": 0.5})


def mean(data):
    if data[0] > 0.8:
        raise FitError("the first value is too large")
    return Fit({"mean": Estimate(data.mean(), se=(12 * len(data)) ** -0.5)}, diagnostics={"size": len(data)})
