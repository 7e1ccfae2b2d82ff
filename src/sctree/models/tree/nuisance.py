"""Genes that vary strongly within cell types, and that the tree therefore leaves out."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sctree._input.names import without_versions

# Patterns for human and mouse symbols, which are matched whole and in any case.
FAMILIES = {
    "receptors": r"IG[HKL][VJ][\dI].*|IGHD\d.*|IGH[ADEGM]\d?[A-C]?|IG[KL]C\d?|IGLL5|TR[ABDG][VJ]\d.*|TRBC\d",
    "mitochondrial": r"MT[-:.].*|MTRNR2L\d+",
    "cell_cycle": (
        r"MKI67|TOP2A|PCNA|TYMS|TK1|RRM[12]|DHFR|DUT|FEN1|MCM([2-7]|10)|GINS\d|CDC(6|20|25C|45)|CDCA[2-8]|CDT1|CDK1|"
        r"CDKN3|CCN(A2|B[12]|E[12]|F)|CKS(1B|2)|UBE2[CST]|BIRC5|TPX2|NUSAP1|CENP[AE-NUW]|AURK[AB]|PLK[14]|BUB1B?|TTK|"
        r"KIF(2C|4A?|11|14|15|18[AB]|20[AB]|22|23|C1)|NDC80|NUF2|SPC2[45]|HMMR|ANLN|ASPM|DLGAP5|PRC1|PBK|PTTG1|MELK|"
        r"CKAP(2L?|5)|SMC[24]|NCAP(D2|G2?|H)|GTSE1|ECT2|NEK2|TACC3|RACGAP1|CEP55|MAD2L1|SGOL?[12]|KNL1|CASC5|HJURP|"
        r"KPNA2|TROAP|ZWINT|PCLAF|KIAA0101|2810417H13RIK|CLSPN|DTL|UHRF1|HELLS|ATAD2|ASF1B|ESCO2|EXO1|GMNN|CHAF1[AB]|"
        r"RAD51(AP1)?|RFC[2-5]|RPA2|PRIM1|POLA1|SLBP|UNG|E2F[178]|FOXM1|MYBL2|FBXO5|PIMREG|FAM64A|HMGB2|STMN1|TUBA1B|"
        r"H2AF[XZ]|H2AX|H2AZ1|HIST[12]H[1-4].*|H1-[1-5]|H(2A|2B|3|4)C\d+"
    ),
    "sex": r"XIST|TSIX|RPS4Y[12]|DDX3Y|EIF1AY|EIF2S3Y|KDM5D|UTY|USP9Y|ZFY[12]?|PRKY|NLGN4Y|TMSB4Y|TXLNGY|TTTY\d+",
}
UNMARKED = "unmarked"
_SCORES = ("dispersions_norm", "variances_norm", "residual_variances")  # one for each of scanpy's flavours


def nuisance_genes(symbols: pd.Index, unmarked: np.ndarray, keep: Sequence[str]) -> pd.Series:
    """For each gene, the family for which it is left out, or NaN. `keep` names families and genes that are not."""
    pattern = re.compile("|".join(f"(?P<{name}>{own})" for name, own in FAMILIES.items() if name not in keep))
    symbol_of = pd.read_csv(Path(__file__).with_name("nuisance_ids.csv"), comment="#", index_col=0)["symbol"].to_dict()
    names = [symbol_of.get(name, name).upper() for name in without_versions(symbols.astype(str)).tolist()]
    family = pd.Series([(found := pattern.fullmatch(name)) and found.lastgroup for name in names], symbols)
    return family.mask(unmarked & (UNMARKED not in keep), UNMARKED).mask(symbols.isin(keep))


def unmarked_genes(var: pd.DataFrame) -> pd.Index:
    """The genes that are not marked as highly variable, although scanpy's statistics in `var` say that they were."""
    score = next((column for column in _SCORES if column in var.columns), None)
    if score is None or "highly_variable" not in var.columns:
        return var.index[:0]
    is_marked = (var["highly_variable"] == True).to_numpy(bool, na_value=False)  # noqa: E712
    if "highly_variable_rank" in var.columns and "highly_variable_nbatches" not in var.columns:
        return var.index[~is_marked & (var["highly_variable_rank"] < var["highly_variable_rank"][is_marked].max())]
    qualifies = var[score] > var[score][is_marked].min()
    if score == "dispersions_norm" and "means" in var.columns:
        # Without `n_top_genes`, scanpy marks only the genes within these default cutoffs.
        within_cutoffs = var["means"].between(0.0125, 3) & (var[score] >= 0.5)
        qualifies &= within_cutoffs | (not within_cutoffs[is_marked].all())
    if "highly_variable_nbatches" in var.columns:  # which comes before the score
        n_batches = var["highly_variable_nbatches"]
        qualifies = n_batches > n_batches[is_marked].min()
    return var.index[~is_marked & qualifies]
