// What Python sends and is asked, as types only. `scene.py`, `colorings.py` and `widget.py` write it.

/**
 * @typedef {object} Scene
 * @property {string} id The widget's.
 * @property {number} version It rises whenever Python describes the scene again.
 * @property {string} fit What tells this fit of the tree from others. Within one fit, nodes keep their numbers.
 * @property {string} basis The name of the embedding.
 * @property {boolean} isDisk Whether it is a Poincaré map.
 * @property {number[]} center The point that starts in the middle. Its length is the number of dimensions.
 * @property {number} zoom The magnification to start with.
 * @property {string} cells Packed {@link Cells}.
 * @property {TreeNode[]} nodes From left to right, parents first.
 * @property {Curve[]} lineages
 * @property {{against: string, fdr: number} | null} comparison Its effects are `against` "vs healthy", or "per unit".
 * @property {string[]} columns In a notebook, only those of sctree's results.
 */

/**
 * @typedef {object} Page What a saved page holds. Its `names` are those of the cells, packed.
 * @property {Scene & {color: string, genes: string[], names: string | null, flags: Flags}} scene
 * @property {[string, string][]} colorings Each name with its packed {@link Column}.
 */

/** @typedef {Record<string, string> | null} Flags Each cluster's from `get.cluster_qc`; null without genes. */

/**
 * @typedef {object} Request
 * @property {"update" | "color" | "names" | "flags" | "name" | "merge" | "split" | "drop" | "undo"} action
 * @property {string | null} [name] Of the colouring, or for the edited node.
 * @property {number[]} [nodes] By their numbers.
 * @property {number | null} [nClusters]
 */

/**
 * @typedef {object} Update Python's answer to "update".
 * @property {Scene | null} scene Unless the view has this version.
 * @property {string} coloring Packed.
 * @property {string[]} columns
 * @property {string} genes A packed list of names.
 * @property {History} history
 */

/** @typedef {{lines: string[], canUndo: boolean}} History */

/**
 * @typedef {object} Cells
 * @property {number[]} leaf Each cell's leaf, as a position in the scene's nodes; -1 without a cluster.
 * @property {(number | null)[]} points The coordinates, cell after cell.
 */

/**
 * @typedef {object} TreeNode
 * @property {number} number What Python calls it.
 * @property {number} parent A position in the scene's nodes; -1 for the root.
 * @property {number} size
 * @property {string | null} name
 * @property {string | null} cluster The cluster that it is or lies in.
 * @property {boolean} isCluster
 * @property {boolean} isOpen Whether its children show at first.
 * @property {number | null} padj Of its split.
 * @property {number | null} support Of its split.
 * @property {{gene: string, effect: number, share: number | null, shareSibling: number | null}[]} markers
 * @property {Change[]} changes Of its abundance, for each condition.
 * @property {{condition: string, gene: string, effect: number}[]} changedGenes
 */

/**
 * @typedef {object} Change
 * @property {string} condition
 * @property {number} effect A log2 fold change.
 * @property {number | null} low
 * @property {number | null} high
 * @property {number | null} padj
 * @property {boolean} reported Whether this node is among those that best describe the changes.
 * @property {boolean} shifted Whether its cells have moved. The effect is then that of its whole `type`.
 * @property {string | null} type
 */

/**
 * @typedef {object} Curve
 * @property {string} name The lineage's.
 * @property {boolean} isRoute Whether it is a further route that joins the lineage.
 * @property {number[]} points The coordinates from the root on, point after point.
 */

/**
 * @typedef {object} Column A column or a gene.
 * @property {string} name
 * @property {string} source "obs", or the matrix of a gene.
 * @property {Float64Array} values Numbers with NaN if missing, or codes of categories with -1.
 * @property {string[]} [categories]
 * @property {string[]} [colors]
 * @property {boolean} [diverging]
 */

/**
 * @typedef {object} Host The notebook or the page that an explorer stands in.
 * @property {(name: string) => Promise<string>} coloring A packed {@link Column}; it rejects with the reason.
 * @property {(mask: Uint8Array | null) => void} select Told of each new selection.
 * @property {(request: Request) => Promise<string[]>} [edit] Edits the tree, shows the result, and gives the warnings.
 * @property {boolean} isPage
 */

/** @typedef {ArrayLike<number> & Iterable<number>} Numbers */

export {};
