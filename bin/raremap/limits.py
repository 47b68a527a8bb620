"""The largest inputs accepted. docs/inputs.md lists them for users."""

from raremap.errors import InputError

MAX_COUNTS = {"samples": 5_000_000, "covariates": 500, "annotations": 500, "traits": 1_000}
MAX_GENE_VARIANTS = 50_000
MAX_FINEMAP_VARIANTS = 5_000


def check_limit(quantity: str, count: int, source: object) -> None:
    """Raise an `InputError` if `count` exceeds `MAX_COUNTS[quantity]`. `source` is the file or parameter to name."""
    max_count = MAX_COUNTS[quantity]
    if count > max_count:
        raise InputError(f"{source}: {count:,} {quantity} are more than the limit of {max_count:,}. Use fewer.")
