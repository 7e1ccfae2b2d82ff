"""The saved page and the widget's script, used through mouse and keyboard in Chromium."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Outline
from playwright.sync_api import expect

import sctree
from sctree._store.fields import TreeKeys
from sctree.models.poincare import geometry

MARKUP = "</script><b>x"
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
NOTEBOOK = """<!doctype html><style>{css}</style><div id="first"></div><div id="second"></div>
<script type="module">
{script}
window.models = {states}.map((state) => {{
  const listeners = {{}};
  state._selected = new DataView(new ArrayBuffer(0));
  return {{
    sent: [],
    get: (name) => state[name],
    set(name, value) {{ state[name] = value; this.emit(`change:${{name}}`); }},
    emit: (event, message) => listeners[event]?.forEach((listener) => listener(message)),
    on: (event, listener) => (listeners[event] ??= new Set()).add(listener),
    off: (event, listener) => listeners[event].delete(listener),
    send(message) {{ this.sent.push(message); }},
    save_changes() {{}},
  }};
}});
await Promise.all([first, second].map((el, at) => modules.widget.render({{ model: models[at], el }})));
</script>"""


@pytest.fixture
def show(visit, tmp_path):
    def save_and_open(adata, genes=(), obs=None, markers=False, cell_names=True, **options):
        explorer = sctree.pl.explore(adata, **options)
        explorer.save(tmp_path / "page.html", genes=genes, obs=obs, markers=markers, cell_names=cell_names)
        return visit(tmp_path / "page.html")

    return save_and_open


def to_window(page, points):
    """The pixels of points of the disk, from where its rim is drawn."""
    page.evaluate(NEXT_FRAME)
    # Each frame draws a new rim, so it is found and read in one step.
    script = """(map) => {
        const rim = map.querySelector(".sct-rim");
        return [rim.ownerSVGElement.getBoundingClientRect(), ...["cx", "cy", "r"].map((n) => +rim.getAttribute(n))];
    }"""
    rim = page.locator(".sct-map").evaluate(script)
    return np.array([rim[0]["x"] + rim[1], rim[0]["y"] + rim[2]]) + rim[3] * np.asarray(points)[..., :2] * [1, -1]


def drawn(page):
    """Each cell's pixel in the window."""
    page.evaluate(NEXT_FRAME)
    box = page.locator(".sct-map").bounding_box()
    return np.reshape(page.evaluate("[...explorer.map.places]"), (-1, 2)) + np.array([box["x"], box["y"]])


def painted(page, pixels):
    """The canvas's red, green, blue and opacity at these pixels."""
    page.evaluate(NEXT_FRAME)
    script = """(canvas, pixels) => {
        const { x, y } = canvas.getBoundingClientRect();
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const starts = pixels.map((pixel) => 4 * (Math.floor(pixel[1] - y) * width + Math.floor(pixel[0] - x)));
        return starts.map((start) => [...data.subarray(start, start + 4)]);
    }"""
    return np.array(page.locator("canvas").evaluate(script, np.asarray(pixels).tolist()))


def boxes(page, selector, *, skip_hidden=False):
    """The box and the text of each match. A redraw replaces them, so they are found and read in one step."""
    script = """(selector) => [...document.querySelectorAll(selector)].map((own) => ({
        ...own.getBoundingClientRect().toJSON(),
        text: own.textContent,
        visible: own.checkVisibility({ visibilityProperty: true }),
    }))"""
    found = page.evaluate(script, selector)
    visible = [box for box in found if box["visible"]]
    assert visible
    assert skip_hidden or visible == found
    return visible


def stroke(page, *corners):
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner)
    page.mouse.up()


def look_up(page, text):
    page.get_by_placeholder("Search").fill(text)
    page.get_by_placeholder("Search").press("Enter")


def test_drags_agree_with_recenter_and_a_lasso_then_takes_the_cells_inside(mapped, show):
    sctree.tl.recenter(mapped, "B1", groupby="branch")
    page = show(mapped)
    start = drawn(page)
    np.testing.assert_allclose(start, to_window(page, mapped.obsm["X_poincare"]), atol=0.01)
    curve = page.locator(".sct-lineage").first.get_attribute("d")
    for cell in (7, 200):
        stroke(page, drawn(page)[cell], to_window(page, [0.3, -0.4]), to_window(page, [0, 0]))
        sctree.tl.recenter(mapped, mapped.obs_names[cell])
        expected = to_window(page, mapped.obsm["X_poincare"])
        np.testing.assert_allclose(drawn(page), expected, atol=0.01)
    assert (painted(page, expected)[:, 3] > 200).all()
    assert page.locator(".sct-lineage").first.get_attribute("d") != curve

    corners = to_window(page, [[-0.9, -0.7], [0.9, -0.6], [0.1, 0.05], [0.8, 0.9], [-0.7, 0.8]])  # concave
    inside = np.flatnonzero(Outline(corners).contains_points(expected))
    assert 0 < len(inside) < mapped.n_obs
    page.get_by_role("button", name="Lasso").click()
    stroke(page, *corners)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    table = pd.read_csv(download.value.path())
    assert table["row"].tolist() == inside.tolist()
    assert table["name"].tolist() == mapped.obs_names[inside].tolist()

    page.get_by_role("button", name="Zoom in").click()
    np.testing.assert_allclose(drawn(page) - expected[200], 1.4 * (expected - expected[200]), atol=0.02)
    page.get_by_role("button", name="Reset").click()
    np.testing.assert_allclose(drawn(page), start, atol=1e-6)


def test_many_cells_and_many_values(mapped, show):
    rows = np.arange(31_200) % mapped.n_obs
    many = ad.AnnData(obsm={name: values[rows] for name, values in mapped.obsm.items()}, uns={**mapped.uns})
    del many.uns["lineage"]
    many.obs["count"] = np.arange(many.n_obs)
    page = show(many, color="count")
    assert page.evaluate("explorer.state.view.coloring.values.every((value, cell) => value === cell)")
    stroke(page, to_window(page, [0, 0]), to_window(page, [0.3, 0.2]))
    places = np.reshape(page.evaluate(f"{NEXT_FRAME}.then(() => [...explorer.map.places.subarray(0, 480)])"), (-1, 2))
    box = page.locator(".sct-map").bounding_box()
    colors = painted(page, places + np.array([box["x"], box["y"]]))
    assert (colors[:, 3] > 200).all()
    assert np.median(colors[:, 1]) > 200  # the highest values, in yellow, lie on top


def test_a_map_of_three_dimensions_moves_in_all_of_them(mapped, show):
    sctree.tl.poincare(mapped, n_components=3, n_steps=2, key_added="ball")
    page = show(mapped, basis="ball")
    look_up(page, mapped.obs_names[5])
    sctree.tl.recenter(mapped, mapped.obs_names[5], key="ball")
    np.testing.assert_allclose(drawn(page), to_window(page, mapped.obsm["X_ball"]), atol=0.01)


def test_a_click_on_a_node_highlights_centres_and_describes_it(mapped, show):
    page = show(mapped, markers=True)
    nodes = sctree.get.nodes(mapped)
    cells = (mapped.obsm["hdtree_path"] == 2).any(1)
    page.get_by_role("treeitem", name=f"2, {cells.sum()} cells").click()

    center = np.array(page.evaluate("explorer.state.camera.center"))
    points = geometry.recenter(mapped.obsm["X_poincare"], -mapped.uns["poincare"]["center"])
    assert np.abs(geometry.log_origin(geometry.recenter(points[cells], center)).mean(0)).max() < 0.01
    is_colored = np.ptp(painted(page, drawn(page))[:, :3], axis=1) > 40
    assert is_colored[cells].all()
    assert is_colored[~cells].mean() < 0.5  # some lie under highlighted cells

    details = page.get_by_role("region", name="Details")
    expect(details).to_contain_text(f"{cells.sum()} cells")
    expect(details).to_contain_text(f"support {nodes.loc[0, 'support']:.2f}")
    genes = details.locator(".sct-gene").all_inner_texts()
    assert genes
    assert set(genes) <= set(sctree.get.markers(mapped, node=2)["gene"])
    details.locator(".sct-gene").first.click()
    expect(page.get_by_role("region", name="Legend")).to_contain_text(genes[0])


def test_without_a_map_it_shows_another_embedding_and_the_comparison(compared, show):
    compared.obsm["X_umap"] = np.random.default_rng(0).normal(size=(compared.n_obs, 2))
    compared.obsm["X_umap"][3] = np.nan
    page = show(compared)
    before = drawn(page)
    known = np.arange(compared.n_obs) != 3
    assert np.corrcoef(before[known, 1], compared.obsm["X_umap"][known, 1])[0, 1] == pytest.approx(-1)
    stroke(page, (300, 300), (340, 280))
    np.testing.assert_allclose(drawn(page), before + np.array([40, -20]))

    change = sctree.get.comparison(compared).iloc[0]
    look_up(
        page, change["name"] if pd.notna(sctree.get.nodes(compared)["name"][change["node"]]) else f"#{change['node']}"
    )
    details = page.get_by_role("region", name="Details")
    expect(details).to_contain_text(f"node {change['node']}")
    expect(details).to_contain_text(f"{change['condition']} vs ")
    shown = details.locator(".sct-change").first.inner_text().replace("−", "-")
    assert shown == f"{change['effect']:+.2f}"


def test_the_tree_folds_and_everything_works_by_keyboard(mapped, show):
    page = show(mapped)
    items = page.get_by_role("treeitem")
    expect(items).to_have_count(len(sctree.get.tree(mapped)))
    page.get_by_role("button", name="Unfold all").click()
    expect(items).to_have_count(len(sctree.get.nodes(mapped).query("n_cells > 0")))
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    expect(items).to_have_count(1)
    page.locator(".sct-handle").click()
    page.get_by_role("button", name="Fold", exact=True).click()
    expect(items).to_have_count(3)
    for key in ("Tab", "Tab", "Tab", "ArrowDown", "Enter", "Tab", "Enter"):  # to node 1, then its Select button
        page.keyboard.press(key)
    size = sctree.get.nodes(mapped).loc[1, "n_cells"]
    expect(page.get_by_role("button", name=f"{size} selected")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="selected")).to_be_hidden()

    before = drawn(page)
    page.locator(".sct-map").press("ArrowRight")
    assert np.median(drawn(page)[:, 0] - before[:, 0]) < -1


def test_colours_missing_values_and_near_matches(mapped, show):
    mapped.obs["score"] = np.where(np.arange(mapped.n_obs) % 3, 1234.0, np.nan)
    mapped.obs["kind"] = pd.Categorical(np.where(np.arange(mapped.n_obs) % 4, "known", None))
    mapped.uns["kind_colors"] = ["tab:red"]
    mapped.var = mapped.var.rename(index={"gene59": "MS4A1"})
    page = show(mapped, genes="MS4A1", obs="score", color="kind")
    legend = page.get_by_role("region", name="Legend")
    assert legend.get_by_role("button").all_inner_texts() == ["known", "missing (60)"]
    pixels = drawn(page)
    np.testing.assert_allclose(np.median(painted(page, pixels[1::4])[:, :3], 0), [214, 39, 40], atol=12)

    page.get_by_label("Colour").select_option("score")
    expect(legend).to_contain_text("missing (80)")
    pixels = drawn(page)
    for cell, value in ((0, "missing"), (1, "1,234")):
        page.mouse.move(*pixels[cell])
        expect(page.locator(".sct-tooltip b")).to_have_text(value)
        expect(page.locator(".sct-tooltip")).to_contain_text(f"{mapped.obs_names[cell]},")

    look_up(page, "MSA41")
    expect(page.locator(".sct-popup")).to_contain_text("it was not saved with the page. Did you mean:")
    expect(page.get_by_label("Colour")).to_have_value("score")
    page.get_by_role("listbox").get_by_role("option", name="MS4A1").click()
    expect(legend).to_contain_text("MS4A1")
    page.mouse.move(*drawn(page)[2])
    expect(page.locator(".sct-tooltip b")).to_have_text(f"{mapped[2, 'MS4A1'].X.sum():g}")


def test_names_stay_text(mapped, show):
    first = mapped.obs["hdtree"].iloc[0]
    sctree.tl.rename_clusters(mapped, {first: MARKUP})
    mapped.obs[f"<!--<script> {MARKUP}"] = "<img src=x> $script \u2028é"
    mapped.obs_names = [f"{MARKUP} {number}" for number in range(mapped.n_obs)]
    page = show(mapped, color=f"<!--<script> {MARKUP}")
    look_up(page, MARKUP)
    page.mouse.move(*drawn(page)[0])
    expect(page.locator(".sct-details header b")).to_have_text(MARKUP)
    expect(page.locator(".sct-label")).to_have_text(MARKUP)
    expect(page.locator(".sct-tooltip")).to_contain_text(f"{MARKUP} 0, in {MARKUP}")
    expect(page.get_by_role("tree")).to_contain_text(MARKUP)
    expect(page.get_by_role("region", name="Legend")).to_have_text("<img src=x> $script \u2028é")
    assert "x" not in page.locator("b").all_inner_texts()


def download_all(page):
    page.get_by_role("treeitem").first.click()
    page.get_by_role("button", name="Select", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return pd.read_csv(download.value.path())


def test_a_page_without_names_shows_and_downloads_row_numbers(mapped, show):
    page = show(mapped, cell_names=False)
    page.mouse.move(*drawn(page)[2])
    expect(page.locator(".sct-tooltip")).to_contain_text("Row 2,")
    assert download_all(page).to_dict("list") == {"row": list(range(mapped.n_obs))}


def test_downloaded_names_stay_text_in_a_spreadsheet(mapped, show):
    fields = {name: f"'{name}" for name in ("=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "007", "1-2", "1E5")}
    fields |= {"a;=A1": "a;'=A1", 'a "b", c': 'a "b", c', "AAAC-1": "AAAC-1", "17_C02": "17_C02"}
    mapped.obs_names = [*fields, *mapped.obs_names[len(fields) :]]
    assert download_all(show(mapped))["name"][: len(fields)].tolist() == list(fields.values())


def test_it_follows_the_theme_and_fits_a_narrow_window(mapped, show):
    page = show(mapped)
    frame = page.locator(".sct-frame")
    expect(frame).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(frame).to_have_css("background-color", "rgb(21, 24, 30)")
    page.set_viewport_size({"width": 340, "height": 700})
    assert (painted(page, drawn(page))[:, 3] > 200).all()
    for box in boxes(page, ".sct-toolbar button", skip_hidden=True) + boxes(page, ".sct-tip, .sct-rim"):
        assert 0 <= box["x"] < box["x"] + box["width"] <= 340


def test_two_widgets_in_one_document_each_talk_to_their_own_python(mapped, compared, visit, tmp_path):
    widgets = [sctree.pl.explore(mapped), sctree.pl.explore(compared)]
    states = json.dumps([widget.get_state(["_scene", "_first_coloring"]) for widget in widgets])
    (tmp_path / "notebook.html").write_text(
        NOTEBOOK.format(css=widgets[0]._css, script=widgets[0]._esm, states=states), encoding="utf-8"
    )
    page = visit(tmp_path / "notebook.html")
    first = page.locator("#first")
    second = page.locator("#second")
    expect(second.locator("canvas")).to_be_visible()

    page.keyboard.down("Shift")
    box = first.locator(".sct-map").bounding_box()
    stroke(page, (box["x"] + 1, box["y"] + 1), (2000, 0), (2000, 2000), (0, 2000))
    page.keyboard.up("Shift")
    bits = page.evaluate("models.map((model) => [...new Uint8Array(model.get('_selected').buffer)])")
    for widget, own in zip(widgets, bits, strict=True):
        widget.set_state({"_selected": memoryview(bytes(own))})
    assert [len(widget.selection) for widget in widgets] == [mapped.n_obs, 0]

    widgets[1].selection = [0, 9, 134]
    page.evaluate(
        "(bits) => models[1].set('_selected', new DataView(Uint8Array.from(bits).buffer))", [*widgets[1]._selected]
    )
    expect(second.get_by_role("button", name="3 selected")).to_be_visible()

    def answer():
        while requests := page.evaluate("models[0].sent.splice(0)"):
            for request in requests:
                widgets[0]._handle_custom_msg(request, [])

    widgets[0].send = lambda message: page.evaluate("(message) => models[0].emit('msg:custom', message)", message)
    assert "branch" not in first.get_by_label("Colour").inner_text().split()
    answer()
    expect(first.locator("option[value=branch]")).to_be_attached()
    look_up(first, "cell7")
    expect(first.locator(".sct-details header b")).to_have_text("cell7")
    for typed, place, text in (("gene7", ".sct-legend", "gene7"), ("gene", ".sct-popup", "is called “gene”. Did you")):
        look_up(first, typed)
        answer()
        expect(first.locator(place)).to_contain_text(text)
    expect(second.get_by_label("Colour")).to_have_value("hdtree")

    # The menu names what is drawn, also while Python is busy and after it has refused.
    first.get_by_label("Colour").select_option("branch")
    expect(first.get_by_label("Colour")).to_have_value("gene7")
    del mapped.obs["branch"]
    answer()
    expect(first.locator(".sct-message")).to_contain_text("'branch' is neither a column")
    expect(first.get_by_label("Colour")).to_have_value("gene7")

    del mapped.uns["hdtree"]
    widgets[0]._after_cell(None)
    answer()
    expect(first.get_by_role("alert")).to_contain_text("The explorer is out of date.")
    second.locator(".sct-map").click()
    expect(second.get_by_role("alert")).to_contain_text("run this cell again")


@pytest.mark.filterwarnings("ignore:.*is not what the fit")
def test_a_small_cluster_fills_the_view_outlined_and_clear_of_its_label(mapped, show):
    sctree.tl.cut(mapped, n_clusters=12)
    name = mapped.obs["hdtree"].value_counts().index[-1]
    cells = (mapped.obs["hdtree"] == name).to_numpy()
    points = mapped.obsm["X_poincare"]
    points[cells] = points[cells][0] + 1e-3 * np.random.default_rng(0).normal(size=(cells.sum(), 2))
    page = show(mapped)
    look_up(page, name)
    pixels = drawn(page)[cells]
    assert np.ptp(pixels, axis=0).max() > 50
    assert is_within(page.locator(".sct-map").bounding_box(), pixels).all()
    ring = (pixels[:, None] + np.outer(np.arange(1, 9, 0.5), [1, 0])).reshape(-1, 2)
    colors = painted(page, ring).reshape(len(pixels), -1, 4)
    assert ((colors[..., :3].max(2) < 110) & (colors[..., 3] > 120)).any(1).mean() > 0.7  # some dots overlap
    labels = boxes(page, ".sct-map text")
    assert name in [label["text"] for label in labels]
    assert not any(is_within(label, pixels).any() for label in labels)


def is_within(box, pixels):
    corner = np.array([box["x"], box["y"]])
    return ((pixels >= corner) & (pixels <= corner + np.array([box["width"], box["height"]]))).all(1)


@pytest.mark.parametrize("colors", [["#b4b9c1", "#747a85", "tab:red"], None])
def test_missing_values_differ_from_every_category_in_both_themes(mapped, show, colors):
    codes = np.arange(mapped.n_obs) % (4 if colors else 21) - 1
    mapped.obs["kind"] = pd.Categorical.from_codes(codes, [f"kind {code}" for code in range(codes.max() + 1)])
    if colors:
        mapped.uns["kind_colors"] = colors
    page = show(mapped, color="kind")
    for theme, paper in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(21, 24, 30)")):
        page.emulate_media(color_scheme=theme)
        expect(page.locator(".sct-frame")).to_have_css("background-color", paper)
        script = r"(all) => all.map((swatch) => swatch.style.background.match(/\d+/g).map(Number))"
        *known, missing = np.array(page.locator(".sct-legend .sct-swatch").evaluate_all(script))
        assert np.linalg.norm(known - missing, axis=1).min() >= 80


def test_no_zoom_or_double_click_loses_the_cells(mapped, show):
    page = show(mapped)
    box = page.locator(".sct-map").bounding_box()
    corner = (box["x"] + 4, box["y"] + 4)
    start = drawn(page)
    page.mouse.dblclick(*corner)
    np.testing.assert_allclose(drawn(page), start)
    for place in (corner, to_window(page, [0, 0.97]), to_window(page, [0, 0])):
        for turn in (-300, 300):
            page.get_by_role("button", name="Reset").click()
            page.mouse.move(*place)
            for _ in range(7):
                page.mouse.wheel(0, turn)
            assert is_within(box, drawn(page)).any()
            if turn > 0:
                assert np.ptp(drawn(page), axis=0).max() > 0.4 * np.ptp(start, axis=0).max()
    page.get_by_role("button", name="Reset").click()
    page.mouse.dblclick(*to_window(page, [0, 0.99]))
    assert np.linalg.norm(drawn(page) - to_window(page, [0, 0]), axis=1).min() < 1


def test_the_search_takes_only_what_was_typed(mapped, show):
    mapped.var = mapped.var.rename(index={"gene59": "IL24"})
    page = show(mapped, genes="IL24")
    popup = page.locator(".sct-popup")
    for typed, text in (
        ("IL2", "was not saved with the page"),
        ("#999", "no node #999"),
        ("hdtre", "not in this page"),
    ):
        look_up(page, typed)
        expect(popup).to_contain_text(text)
        expect(page.get_by_label("Colour")).to_have_value("hdtree")
    look_up(page, "il24")
    expect(page.get_by_label("Colour")).to_have_value("IL24")
    look_up(page, "#2")
    expect(page.locator(".sct-details header")).to_contain_text("node 2")
    marker = page.locator(".sct-absent").first.inner_text()
    look_up(page, marker)
    expect(page.locator(".sct-message")).to_contain_text(f"{marker} was not saved with this page")


def test_each_lineage_has_its_label_and_can_be_found(mapped, show):
    names = sctree.get.lineages(mapped).index.tolist()
    mapped.obsm["X_flat"] = np.c_[mapped.obs["lineage_pseudotime"], np.zeros(mapped.n_obs)]  # so that the ends meet
    mapped.obsm["X_flat"][0, 0] = 30
    page = show(mapped, basis="flat")
    assert sorted(page.locator(".sct-fate").all_text_contents()) == sorted(names)
    look_up(page, names[1])
    expect(page.locator(".sct-lineage.sct-chosen")).to_have_count(1)
    assert boxes(page, ".sct-lineage.sct-chosen")[0]["width"] > 200


def test_a_lasso_takes_cells_in_view_can_be_cancelled_and_outlasts_clicks(mapped, show):
    page = show(mapped)
    box = page.locator(".sct-map").bounding_box()
    for _ in range(2):
        page.get_by_role("button", name="Zoom in").click()
    in_view = is_within(box, drawn(page))
    assert 0 < in_view.sum() < mapped.n_obs
    corner = (box["x"] + 2, box["y"] + 2)
    lasso = page.get_by_role("button", name="Lasso")
    lasso.click()
    page.mouse.click(*corner)
    stroke(page, corner, (-900, -900), (2000, -900), (2000, 2000), (-900, 2000), (-900, -899))
    selected = page.get_by_role("button", name=f"{in_view.sum()} selected")
    expect(selected).to_be_visible()

    lasso.click()
    stroke(page, corner, (corner[0] + 5, corner[1]))  # a click that has slipped
    page.mouse.down()
    page.mouse.move(500, 100)
    page.mouse.move(500, 500)
    page.keyboard.press("Escape")
    page.mouse.up()
    expect(lasso).to_have_attribute("aria-pressed", "false")
    page.mouse.click(*drawn(page)[in_view][0])
    expect(page.locator(".sct-details header")).to_contain_text("node")
    page.mouse.click(*corner)
    expect(page.locator(".sct-details header b")).to_have_text("Selection")
    expect(selected).to_be_visible()
    selected.click()
    expect(page.get_by_role("button", name="selected")).to_be_hidden()
    expect(page.locator(".sct-map")).to_be_focused()


def test_the_cursor_starts_at_the_highlighted_node_and_the_legend_is_one_stop(compared, show):
    page = show(compared, color="type")
    page.set_viewport_size({"width": 1100, "height": 500})
    page.get_by_role("button", name="Unfold all").click()
    nodes = sctree.get.nodes(compared).query("n_cells > 0")
    look_up(page, f"#{nodes.index[-1]}")
    page.get_by_role("tree").focus()
    current = page.locator(".sct-current")
    expect(current).to_have_attribute("aria-selected", "true")
    for key in ("ArrowUp", "Home", "End", "ArrowLeft"):
        page.keyboard.press(key)
        expect(current).to_be_in_viewport(ratio=0.9)

    entries = page.locator(".sct-legend button")
    page.locator(".sct-map").press("Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(entries.nth(1)).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Fold", exact=True)).to_be_focused()


@pytest.mark.parametrize("width", [1100, 760, 340])
def test_every_reported_change_shows_its_effect(compared, show, width):
    page = show(compared)
    page.set_viewport_size({"width": width, "height": 700})
    expected = sorted(f"{effect:+.2f}" for effect in sctree.get.comparison(compared).query("reported")["effect"])
    assert expected
    for fold in ("Fold", "Unfold all"):
        page.get_by_role("button", name=fold, exact=True).click()
        page.evaluate(NEXT_FRAME)
        effects = boxes(page, ".sct-tree .sct-change:not(.sct-shifted)", skip_hidden=True)
        assert sorted(effect["text"].strip("()").replace("−", "-") for effect in effects) == expected
        left = page.locator(".sct-tree").bounding_box()["x"]
        assert all(left <= box["x"] <= width - box["width"] for box in effects)
    expect(page.locator(".sct-fork .sct-change").first).to_be_visible()
    expect(page.get_by_text("log2 change in abundance")).to_be_visible()


def test_numbers_are_rounded_once(mapped, show):
    mapped.uns["hdtree"]["splits"]["support"][:] = 0.87451  # 0.875 at three digits
    mapped.obs["tiny"] = 0.000125
    page = show(mapped, color="tiny")
    look_up(page, "#0")
    expect(page.locator(".sct-details")).to_contain_text("support 0.87")
    expect(page.locator(".sct-details")).to_contain_text("mean 1.25e-4")


def test_in_a_narrow_window_details_and_messages_come_into_view(mapped, show):
    page = show(mapped)
    page.set_viewport_size({"width": 400, "height": 520})
    page.mouse.click(*drawn(page)[0])
    expect(page.locator(".sct-details header")).to_be_in_viewport(ratio=1)
    page.get_by_role("tree").scroll_into_view_if_needed()
    page.locator(".sct-absent").first.click()
    expect(page.locator(".sct-message")).to_contain_text("was not saved")
    expect(page.locator(".sct-message")).to_be_in_viewport(ratio=1)


def test_a_flag_shows_in_the_tree_and_in_the_details(unlinked, show):
    name = unlinked.obs["hdtree"].iloc[0]
    unlinked.var = unlinked.var.rename(index={"gene0": "MT-CO1"})
    unlinked.X = unlinked.X.toarray()
    unlinked.X[(unlinked.obs["hdtree"] == name).to_numpy(), 0] = unlinked.X.sum(1).max()
    flag = sctree.get.cluster_qc(unlinked)["flag"][name]
    assert flag
    page = show(unlinked)
    page.get_by_role("treeitem").filter(has=page.locator(".sct-flag")).click()
    expect(page.locator(".sct-details .sct-flag")).to_have_text(flag)


@pytest.mark.filterwarnings("ignore:.*is not what the fit")
def test_cells_without_a_cluster_are_drawn_but_lie_in_no_node(unlinked, show):
    dropped, kept = unlinked.obs["hdtree"].cat.categories[:2]
    sctree.tl.drop(unlinked, dropped)
    for _, name in (TreeKeys("hdtree").routes, ("obsm", "hdtree_path")):
        unlinked.obsm[name][:3] = -1  # as for a query's cells that the reference does not explain
    unlinked.obs.loc[unlinked.obs_names[:3], "hdtree"] = np.nan
    is_missing = unlinked.obs["hdtree"].isna().to_numpy()
    page = show(unlinked)
    expect(page.get_by_role("region", name="Legend")).to_contain_text(f"missing ({is_missing.sum()})")
    page.mouse.click(*drawn(page)[0])
    expect(page.locator(".sct-tooltip")).to_contain_text("in no cluster")
    assert download_all(page)["row"].tolist() == np.flatnonzero(~is_missing).tolist()
    look_up(page, kept)
    cells = page.evaluate("[...explorer.state.view.highlighted.cells]")
    assert sorted(cells) == np.flatnonzero(unlinked.obs["hdtree"] == kept).tolist()
