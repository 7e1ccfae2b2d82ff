"""`tl.annotate` on labelled sets. docs/annotation.md describes each part."""

import argparse
import functools
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.metrics import roc_auc_score

import sctree
from sctree import metrics

from . import annotation_peers as peers
from .common import load, report, timed

SETS = ("kang21", "paul", "zeisel")
MARKER_SETS = ("bastidas", "kang21", "lohoff", "packer", "paul", "shahan", "stoeckius", "tenx16")
MARKER_SETS += ("treutlein", "zeisel")
# For each set, the column with its major types. The last two map one batch onto the others.
NEW_TYPE_SETS = {
    "kang21": "cell_type_coarse",
    "tenx16": "cell_type_coarse",
    "zeisel": "cell_type_coarse",
    "shahan": "cell_type",
    "stoeckius": "cell_type",
    "bastidas": "cell_type",
    "kang21 by batch": "cell_type_coarse",
    "lohoff by batch": "cell_type",
}
MAJOR_SHARE = 0.05
QUERY_SHARE = 0.3
FINE_SHARE = 0.2
MAX_ERRORS = (None, 0.1, 0.05, 0.02)


def two_levels(adata):
    """Each fine type under its commonest coarse type; an only child hangs from the root."""
    parent = adata.obs.groupby("cell_type", observed=True)["cell_type_coarse"].agg(lambda c: c.value_counts().idxmax())
    parent = parent.astype(str)
    group = ("group " + parent).where(parent.duplicated(keep=False), "cell")
    return sctree.Ontology(dict(group) | dict.fromkeys(set(group) - {"cell"}, "cell"))


def split(adata, ontology, seed, fine_share=FINE_SHARE):
    """A reference whose ``obs["label"]`` is mostly the parent of the true type, and a query."""
    truth = adata.obs["cell_type"].to_numpy(str)
    rng = np.random.default_rng(seed)
    in_query, labels = np.zeros(adata.n_obs, bool), truth.astype(object)
    for name in sorted(set(truth)):
        members = rng.permutation(np.flatnonzero(truth == name))
        n_query = round(QUERY_SHARE * len(members))
        in_query[members[:n_query]] = True
        if (parent := ontology.parents(name)[0]) != ontology.root:
            labels[members[n_query + max(2, round(fine_share * (len(members) - n_query))) :]] = parent
    reference = adata[~in_query].copy()
    reference.obs["label"] = pd.Categorical(labels[~in_query])
    return reference, adata[in_query].copy()


def with_own_pca(reference):
    """The reference with genes and axes chosen without the query."""
    if reference.n_vars > 2000:
        sc.pp.highly_variable_genes(reference, n_top_genes=2000)
    sc.pp.pca(reference)
    return reference


def annotated(reference, query, ontology, seed, **arguments):
    """The query, reduced to its genes and then mapped."""
    sctree.tl.annotate(reference, "label", ontology=ontology, rng=seed, **arguments)
    query = ad.AnnData(query.X, obs=query.obs[[]], var=query.var[[]])
    sctree.tl.ingest(query, reference)
    return query


def answers(reference, query, ontology, seed, **arguments):
    return annotated(reference, query, ontology, seed, **arguments).obs["annotation"]


def flat(method):
    """A flat classifier has no use for coarse labels, so it sees those cells as unlabelled."""

    def predict(reference, query, ontology, seed):
        labels = reference.obs["label"]
        reference.obs["label"] = labels.cat.remove_categories(
            [t for t in labels.cat.categories if ontology.children(t)]
        )
        return method(reference, query, seed)

    return predict


def scores(query, predicted, ontology):
    truth = query.obs["cell_type"]
    return {
        "distance": metrics.tree_distance(truth, predicted, ontology),
        "exact": np.mean(truth.to_numpy(str) == np.asarray(predicted, str)),
        "wrong": metrics.wrong_share(truth, predicted, ontology),
        "specificity": metrics.specificity(truth, predicted, ontology),
    }


def with_celltypist(methods, args):
    if args.celltypist is None:
        return methods
    return methods | {"CellTypist": flat(functools.partial(peers.celltypist, python=args.celltypist))}


def accuracy(args):
    methods = {
        "sctree": answers,
        "sctree, paper": functools.partial(answers, preset="paper"),
        "logistic": flat(peers.logistic),
    }
    rows = []
    for name in args.sets or SETS:
        adata = load(name)
        ontology = two_levels(adata)
        for label, method in with_celltypist(methods, args).items():
            for seed in range(args.seeds):
                reference, query = split(adata, ontology, seed)
                predicted = method(reference, query, ontology, seed)
                rows.append({"set": name, "method": label, **scores(query, predicted, ontology)})
    values = ["distance", "exact", "wrong", "specificity"]
    report(rows, ["set", "method"], values=values)
    report(rows, "method", values=values)


def max_error(args):
    rows = []
    for name in args.sets or SETS:
        adata = load(name)
        ontology = two_levels(adata)
        for seed in range(args.splits):
            reference, query = split(adata, ontology, seed)
            mapped = annotated(reference, query, ontology, seed)
            for dial in MAX_ERRORS:
                sctree.tl.reannotate(mapped, max_error=dial)
                predicted, confidence = mapped.obs["annotation"], mapped.obs["annotation_confidence"]
                gap = metrics.calibration_error(query.obs["cell_type"], predicted, ontology, confidence=confidence)
                rows.append({"set": name, "max_error": str(dial), **scores(query, predicted, ontology), "gap": gap})
    report(rows, ["set", "max_error"], values=["wrong", "specificity", "gap"])
    print(
        "Standard error of `wrong`", pd.DataFrame(rows).groupby(["set", "max_error"])["wrong"].sem().round(4), sep="\n"
    )


def novelty(args):
    rows = []
    for name in (name for name in args.sets or SETS if name != "paul"):  # Paul's types lie on one continuum
        adata = load(name)
        ontology = two_levels(adata)
        for major in sorted(adata.obs["cell_type_coarse"].unique()):
            is_new = (adata.obs["cell_type_coarse"] == major).to_numpy()
            reference, known = split(adata[~is_new], ontology, 0, fine_share=1)
            query = ad.concat([known, adata[is_new]])
            mapped = annotated(with_own_pca(reference), query, ontology, 0).obs
            is_new, score = np.arange(query.n_obs) >= known.n_obs, mapped["annotation_novelty"].to_numpy()
            above = {t: {t, *ontology.ancestors(t)} for t in query.obs["cell_type"].unique()}
            on_path = np.array(
                [p in above[t] for t, p in zip(query.obs["cell_type"], mapped["annotation"], strict=True)]
            )
            rows.append(
                {
                    "set": name,
                    "held out": major,
                    "AUROC": roc_auc_score(is_new, score),
                    "new flagged": np.mean(score[is_new] > 0.5),
                    "new on path": on_path[is_new].mean(),
                    "known flagged": np.mean(score[~is_new] > 0.5),
                }
            )
    values = ["AUROC", "new flagged", "new on path", "known flagged"]
    report(rows, ["set", "held out"], values=values)
    report(rows, "set", values=values)


def novel_types(args):
    rows = []
    for name in args.sets or NEW_TYPE_SETS:
        adata = load(name.split()[0])
        major = adata.obs[NEW_TYPE_SETS[name]].astype(str)
        in_query = np.random.default_rng(1).random(adata.n_obs) < QUERY_SHARE
        if name.endswith("by batch"):
            in_query = (adata.obs["batch"] == min(adata.obs["batch"])).to_numpy()
        shares = major[in_query].value_counts(normalize=True)
        for held_out in ["none", *shares.index[shares >= MAJOR_SHARE]]:
            reference = with_own_pca(adata[~in_query & (major != held_out)].copy())
            reference.obs["label"] = reference.obs["cell_type"]
            query = annotated(reference, adata[in_query], None, 0)
            sctree.tl.novel_types(query)
            is_flagged = query.obs["annotation_novel_type"].notna()
            is_new = major[in_query] == held_out
            row = {"set": name, "held out": held_out, "groups": len(sctree.get.novel_types(query))}
            if held_out == "none":
                rows.append(row | {"flagged with none held out": is_flagged.mean()})
            else:
                rows.append(row | {"found": is_flagged[is_new].mean(), "others": is_flagged[~is_new].mean()})
    values = ["found", "others", "flagged with none held out"]
    report(rows, ["set", "held out"], values=[*values, "groups"])
    report(rows, "set", values=values)


def markers(args):
    """Five genes for each type, ranked on 30% of the cells, must name the others."""
    rows = []
    for name in args.sets or MARKER_SETS:
        adata = load(name)
        for seed in range(args.seeds):
            in_study = np.random.default_rng(seed).random(adata.n_obs) < QUERY_SHARE
            in_study[adata.obs.reset_index().groupby("cell_type", observed=True).head(3).index] = True
            study = adata[in_study].copy()
            sc.tl.rank_genes_groups(study, "cell_type", method="wilcoxon", n_genes=5)
            genes = pd.DataFrame(study.uns["rank_genes_groups"]["names"])
            cells = adata[~in_study].copy()
            truth = cells.obs.pop("cell_type").astype(str)
            sctree.tl.annotate(cells, markers=genes, rng=seed)
            for method, names in (("sctree", cells.obs["annotation"]), ("best score", peers.best_score(cells, genes))):
                right = names.astype(str) == truth
                by_type = right.groupby(truth).mean().mean()
                rows.append({"set": name, "method": method, "exact": right.mean(), "by type": by_type})
    report(rows, ["set", "method"], values=["exact", "by type"])
    report(rows, "method", values=["exact", "by type"])


def mapping(args):
    methods = {
        "sctree, batch_key": functools.partial(answers, batch_key="batch"),
        "sctree": answers,
        "sc.tl.ingest": flat(peers.scanpy_ingest),
    }
    adata = load("kang21")
    adata.obs["label"] = adata.obs["cell_type"]
    ontology, rows = two_levels(adata), []
    for chemistry in sorted(adata.obs["batch"].unique()):
        in_query = (adata.obs["batch"] == chemistry).to_numpy()
        reference, query = with_own_pca(adata[~in_query].copy()), adata[in_query].copy()
        del query.obsm["X_pca"], query.obs["label"]
        for label, method in with_celltypist(methods, args).items():
            for seed in range(args.seeds if label.startswith("sctree") else 1):
                predicted = method(reference.copy(), query.copy(), ontology, seed)
                rows.append({"query": chemistry, "method": label, **scores(query, predicted, ontology)})
    report(rows, "method", "query", "exact")
    report(rows, "method", values=["distance", "exact", "wrong"])


def speed(args):
    import scvi  # noqa: F401  (neither method pays for imports)

    adata = load("paul")
    ontology, rows = two_levels(adata), []
    methods = {"sctree": answers, "scANVI": flat(functools.partial(peers.scanvi, max_epochs=args.scanvi_epochs))}
    for label, method in methods.items():
        reference, query = split(adata, ontology, 0)
        seconds, predicted = timed(method, reference, query, ontology, 0)
        rows.append({"method": label, "seconds": seconds, **scores(query, predicted, ontology)})
    report(rows, "method", values=["seconds", "distance", "exact", "wrong"])
    print(f"sctree is {rows[1]['seconds'] / rows[0]['seconds']:.1f} times faster.")


def main():
    parts = {part.__name__: part for part in (accuracy, max_error, novelty, novel_types, markers, mapping, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", help="by default, all that the part has")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--splits", type=int, default=20, help="for max_error")
    parser.add_argument("--celltypist", metavar="PYTHON", help="an interpreter with CellTypist, to include it")
    parser.add_argument("--scanvi-epochs", type=int, help="for a quick check; by default, scvi-tools' own number")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sctree.settings.verbosity, sctree.settings.progress = "warning", False
    parts[args.part](args)


if __name__ == "__main__":
    main()
