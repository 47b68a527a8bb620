"""Two simulated sequencing centres, the second of which has false singletons and poorly covered regions."""

import numpy as np

from raremap.simulation.params import ConfounderParams

_CENTRE_NAMES = ("first", "second")
# The probabilities that a call of the second centre is missing in a poorly covered block.
_NONCARRIER_MISSING_RATE = 0.08
_CARRIER_MISSING_RATE = 0.8
# A true variant with `k` minor alleles is novel with this probability divided by `k`. A false one always is.
_NOVEL_SINGLETON_PROBABILITY = 0.6


class Batches:
    """The assignment of a random half of the samples to each centre, and the second centre's artefacts."""

    def __init__(self, sample_count: int, params: ConfounderParams, rng: np.random.Generator) -> None:
        self._rng = rng
        self._poor_coverage_probability = params.batch_missing_fraction
        # Moving a fraction q of the singletons to the second centre makes the centres' ratio (1 + q) / (1 - q).
        self._false_singleton_probability = params.batch_singleton_excess / (2 + params.batch_singleton_excess)
        self.is_second_centre = rng.permutation(sample_count) % 2 == 1
        self.labels = np.array(_CENTRE_NAMES)[self.is_second_centre.astype(int)]
        self._second_centre_samples = np.flatnonzero(self.is_second_centre)

    def draw_poor_coverage(self) -> bool:
        """Return whether the second centre covers a block poorly."""
        return self._rng.random() < self._poor_coverage_probability

    def draw_observed_carriers(self, carriers: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return `carriers`, or a false singleton in place of a true one, and whether the variant is novel."""
        if len(carriers) == 1 and self._rng.random() < self._false_singleton_probability:
            return self._rng.choice(self._second_centre_samples, 1), True
        return carriers, self._rng.random() * len(carriers) < _NOVEL_SINGLETON_PROBABILITY

    def draw_missing_samples(self, alt_counts: np.ndarray) -> np.ndarray:
        """Return the samples whose calls are lost at a variant of a poorly covered block."""
        samples = self._second_centre_samples
        missing_rates = np.where(alt_counts[samples] > 0, _CARRIER_MISSING_RATE, _NONCARRIER_MISSING_RATE)
        return samples[self._rng.random(len(samples)) < missing_rates]
