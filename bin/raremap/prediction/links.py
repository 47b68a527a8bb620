"""The activity-by-contact (ABC) score of Fulco et al. 2019.

The score of element e for gene g is `A_e * C_eg / sum_i(A_i * C_ig)`, where A is activity, C is contact with the TSS,
and i ranges over the elements whose midpoints are within `MAX_DISTANCE` of the TSS.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raremap.prediction.elements import PROMOTER_HALF_WIDTH, is_expressed

MAX_DISTANCE = 5_000_000
HIC_BIN_SIZE = 5000
_MIN_PROMOTER_CONTACT = 0.01


@dataclass(frozen=True)
class _PowerLaw:
    """Contact as a function of distance in bases: `exp(log_scale) * (max(distance, HIC_BIN_SIZE) + 1) ** -exponent`."""

    exponent: float
    log_scale: float

    def compute_contacts(self, distances: np.ndarray) -> np.ndarray:
        return np.exp(self.log_scale - self.exponent * np.log(np.maximum(distances, HIC_BIN_SIZE) + 1))


# ABC's fit to its average Hi-C, and the reference to which it rescales Hi-C.
_AVERAGE_POWER_LAW = _PowerLaw(exponent=1.024238616787792, log_scale=5.9594510043736655)
_REFERENCE_POWER_LAW = _PowerLaw(exponent=0.87, log_scale=-4.80 + 11.63 * 0.87)


def score_links(
    *, elements: pd.DataFrame, genes: pd.DataFrame, hic_contacts: np.ndarray | None, threshold: float
) -> pd.DataFrame:
    """Return `element_index gene_index distance is_self_promoter contact score` of the links above `threshold`.

    `elements` has `chrom start end activity class`, `genes` has `chrom tss`, and `hic_contacts` is the result of
    `read_contacts`. A gene's promoter scores 1 for that gene. Other promoters count in the denominator, but are not
    linked.
    """
    starts = elements["start"].to_numpy()
    ends = elements["end"].to_numpy()
    midpoints = (starts + ends) / 2
    activities = elements["activity"].to_numpy()
    is_promoter = (elements["class"] == "promoter").to_numpy()
    indices_by_chrom = elements.groupby("chrom").indices
    gene_links = []
    for gene_index, (chrom, tss) in enumerate(genes[["chrom", "tss"]].itertuples(index=False)):
        chrom_indices = indices_by_chrom.get(chrom, np.zeros(0, int))
        indices = chrom_indices[np.abs(midpoints[chrom_indices] - tss) < MAX_DISTANCE]
        distances = np.abs(midpoints[indices] - tss)
        is_near_tss = (starts[indices] - PROMOTER_HALF_WIDTH < tss) & (tss < ends[indices] + PROMOTER_HALF_WIDTH)
        is_self_promoter = is_promoter[indices] & is_near_tss
        if hic_contacts is None:
            contacts = _AVERAGE_POWER_LAW.compute_contacts(distances)
        else:
            bin_offsets = (midpoints[indices] // HIC_BIN_SIZE).astype(int) - tss // HIC_BIN_SIZE
            observed = hic_contacts[gene_index, bin_offsets + hic_contacts.shape[1] // 2]
            contacts = _rescale_contacts(observed, distances=distances, is_self_promoter=is_self_promoter)
        products = activities[indices] * contacts
        scores = np.where(is_self_promoter, 1.0, products / (products.sum() or 1))
        is_linked = (scores > threshold) & (is_self_promoter | ~is_promoter[indices])
        columns = {
            "element_index": indices,
            "gene_index": np.full(len(indices), gene_index),
            "distance": distances,
            "is_self_promoter": is_self_promoter,
            "contact": contacts,
            "score": scores,
        }
        gene_links.append({name: values[is_linked] for name, values in columns.items()})
    return pd.DataFrame({name: np.concatenate([links[name] for links in gene_links]) for name in gene_links[0]})


def _rescale_contacts(observed: np.ndarray, *, distances: np.ndarray, is_self_promoter: np.ndarray) -> np.ndarray:
    """Return one gene's contacts, `observed * reference / expected + expected`, from the two power laws.

    If Hi-C does not cover the gene's promoter, `expected` replaces `observed`.
    """
    expected = _AVERAGE_POWER_LAW.compute_contacts(distances)
    is_covered = not is_self_promoter.any() or observed[is_self_promoter].sum() >= _MIN_PROMOTER_CONTACT
    unscaled = observed if is_covered else expected
    return unscaled * _REFERENCE_POWER_LAW.compute_contacts(distances) / expected + expected


def build_abc_table(links: pd.DataFrame, *, elements: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `score_links` with the column names of ABC's predictions."""
    link_elements = elements.iloc[links["element_index"]].reset_index()
    link_genes = genes.iloc[links["gene_index"]].reset_index()
    return pd.DataFrame(
        {
            "chr": "chr" + link_elements["chrom"],
            "start": link_elements["start"],
            "end": link_elements["end"],
            "class": link_elements["class"],
            "activity_base": link_elements["activity"],
            "TargetGene": link_genes["gene"],
            "TargetGeneEnsembl_ID": link_genes["gene_id"],
            "TargetGeneTSS": link_genes["tss"],
            "TargetGeneIsExpressed": is_expressed(link_genes),
            "distance": links["distance"].astype("int64"),
            "isSelfPromoter": links["is_self_promoter"],
            "contact": links["contact"],
            "ABC.Score": links["score"],
        }
    )
