"""Genes are found by name, symbol or id, whichever column holds them, and printed as symbols."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sctree._input.expression import detect_scale, gene_matrix
from sctree._input.genes import choose_genes
from sctree._input.names import AMBIGUOUS, MISSING, GeneNames, gene_columns

IDS = [f"ENSG{number:011}" for number in range(6)]
SYMBOLS = ["CD3E", "MATR3", "MATR3", "AL627309.1", "LYZ", None]


def cellxgene():
    return pd.DataFrame({"feature_name": pd.Categorical(SYMBOLS)}, index=[f"{name}.7" for name in IDS])


def test_genes_are_found_by_symbol_and_by_id_of_any_version():
    wanted = ["LYZ", IDS[0], f"{IDS[1]}.2", "AL627309.1", "AL627309", "MATR3", "nan"]
    assert GeneNames(cellxgene()).find(wanted).tolist() == [4, 0, 1, 3, MISSING, AMBIGUOUS, MISSING]


def test_each_printed_name_leads_back_to_its_gene():
    genes = GeneNames(cellxgene())
    assert list(genes.symbols[[0, 2, 5]]) == ["CD3E", f"MATR3_{IDS[2]}.7", f"{IDS[5]}.7"]
    assert genes.find(genes.symbols).tolist() == list(range(6))
    with pytest.raises(ValueError, match=f"2 genes are called 'MATR3'. Name one of 'MATR3_{IDS[1]}.7'"):
        genes.positions(["MATR3"], "the genes")
    with pytest.raises(KeyError, match="Did you mean 'CD3E'"):
        genes.positions(["Cd3e"], "the genes")


@pytest.mark.parametrize("column", ["_index", "features", "Gene.Symbol"])
def test_row_numbers_give_way_to_a_column_of_names(column):
    genes = GeneNames(pd.DataFrame({column: list("abcd")}, index=list("0123")))
    assert list(genes.names) == list(genes.symbols) == list("abcd")
    assert genes.find(["c", "2"]).tolist() == [2, MISSING]


def test_names_that_are_symbols_stay_and_entrez_ids_are_not_row_numbers():
    assert list(GeneNames(pd.DataFrame({"gene_name": list("abc")}, index=list("ABC"))).symbols) == list("ABC")
    entrez = GeneNames(pd.DataFrame({"symbol": list("abc")}, index=["1", "7157", "100302278"]))
    assert list(entrez.symbols) == list("abc")
    assert entrez.find(["7157"]).tolist() == [1]


def test_a_table_shows_symbols_and_keeps_the_names_that_index_adata():
    adata = ad.AnnData(var=cellxgene())
    table = gene_columns(adata, [f"{IDS[0]}.7", "LYZ", "gone"])
    assert list(table["gene"]) == ["CD3E", "LYZ", "gone"]
    assert list(table["var_name"]) == [f"{IDS[0]}.7", f"{IDS[4]}.7", "gone"]
    assert list(gene_columns(ad.AnnData(var=pd.DataFrame(index=["LYZ"])), ["LYZ"])) == ["gene"]


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_tags_stay_out_of_genes_and_totals_but_can_be_named(form):
    var = pd.DataFrame({"feature_types": ["Gene Expression", "Antibody Capture", "Gene Expression"]}, index=list("aTb"))
    matrix = gene_matrix(ad.AnnData(form([[1.0, 900, 3], [2, 5, 2]]), var=var))
    expression = detect_scale(matrix)
    assert list(matrix.genes) == ["a", "b"]
    np.testing.assert_allclose(expression.dense(np.arange(2)), np.log1p([[1, 3], [2, 2]]), rtol=1e-6)
    assert matrix.columns(["T", "b"]).tolist() == [[900, 3], [5, 2]]
    assert choose_genes(expression, np.array([False, False, True])).tolist() == [1]


@pytest.mark.parametrize("form", [np.array, pd.Categorical])
@pytest.mark.parametrize("flags", [["FALSE", "TRUE", "NA"], ["False", "True", None], [0, 1, 0]])
def test_flags_saved_as_text_are_read(form, flags):
    adata = ad.AnnData(np.ones((2, 3)))
    adata.var["highly_variable"] = form(flags)
    expression = detect_scale(gene_matrix(adata))
    assert choose_genes(expression).tolist() == choose_genes(expression, "highly_variable").tolist() == [1]
    adata.var["highly_variable"] = ["high", "low", "low"]
    with pytest.raises(ValueError, match=r"highly_variable.*not 'high'"):
        choose_genes(detect_scale(gene_matrix(adata)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_mudata_is_told_to_pick_a_modality(counts):
    mudata = pytest.importorskip("mudata")
    with pytest.raises(TypeError, match=r"one modality.*'rna'"):
        gene_matrix(mudata.MuData({"rna": counts}))
