import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import command
from matplotlib import pyplot
from synthetic import normal_forecast

import xuncert
from xuncert.plot.reporting import pictures


class Page(HTMLParser):
    """A report's text, its tags, and the text within each of its figures."""

    def __init__(self, path):
        super().__init__()
        self.parts, self.tags, self.links = [], set(), []
        self.feed(html := Path(path).read_text("utf-8"))
        self.text = " ".join(" ".join(self.parts).split())
        self.headline = re.search(r'class="headline">(.*?)<', html)[1]
        drawings = (base64.b64decode(link.split(",")[1]) for link in self.links)
        self.figures = [
            " ".join("".join(ElementTree.fromstring(d).itertext()).split()) for d in drawings
        ]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.parts.append(data)


def coverage(ds):
    low, high = (ds["forecast"].sel(quantile=level) for level in (0.1, 0.9))
    return f"{((low <= ds['observed']) & (ds['observed'] <= high)).mean().item():.0%}"


@pytest.fixture
def raw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return normal_forecast(inits=5, steps=1, width=0.5)


def test_the_verdict_gives_held_out_coverage_before_and_after(raw):
    calibrated = raw.uncert.calibrate(keep_original=True, method="scale")
    page = Page(xuncert.report(calibrated, threshold=12))
    before, after = coverage(raw), coverage(calibrated)
    assert page.headline.startswith(
        f"The 80% intervals held {before} of outcomes, and now hold {after}"
    )
    assert "held-out dates" in page.text
    assert f"over 12 mm occurred in {100 * (raw['observed'] > 12).mean().item():.3g}%" in page.text
    assert any("above 12 mm" in figure for figure in page.figures)
    assert all(link.startswith("data:image/svg+xml;") for link in page.links)
    assert not page.tags & {"script", "link", "iframe"}
    assert not pyplot.get_fignums()


def test_it_says_when_calibration_did_not_help(raw):
    honest = normal_forecast(inits=5, steps=1)
    page = Page(xuncert.report({"raw": honest, "calibrated": raw}))
    assert page.headline.startswith("Calibration did not help: it raised the overall error")
    page = Page(
        xuncert.report({"raw": honest.uncert.events(11), "calibrated": raw.uncert.events(11)})
    )
    assert page.headline.startswith("Calibration did not help on the whole: it raised the Brier")


def test_in_sample_scores_are_never_quoted(raw):
    fitted = raw.uncert.calibrate(raw, keep_original=True, method="scale")
    page = Page(xuncert.report(fitted))
    assert page.headline == "There is no evidence here that calibration helped."
    assert f"held {coverage(raw)} of outcomes" in page.text
    assert "now hold" not in page.text
    assert "score raw meaning" in page.text
    assert "cannot be judged" in Page(xuncert.report(fitted.drop_vars("forecast_raw"))).headline


def test_a_hold_out_in_space_is_no_evidence_about_another_date(raw):
    raw.isel(init=0).to_netcdf("one.nc")
    command("calibrate", "one.nc", "--method", "scale", "-o", "out")
    assert Page("out/report.html").text.count("no evidence about another date") == 1


def test_users_text_stays_text_in_the_page_and_its_figures(raw):
    text = "<script>alert(1)</script> & $x^2$ 沉降"
    raw["forecast"].attrs["long_name"] = text
    page = Page(xuncert.report({text: raw, "{{ 7 * 7 }}": raw}, title=text))
    assert "script" not in page.tags
    assert page.text.count(text) >= 3
    assert "{{ 7 * 7 }}" in page.text
    assert text in page.figures[0]


def test_a_probability_forecast_and_sites_without_a_place(raw):
    events = raw.uncert.events(9, below=True)
    page = Page(xuncert.report(events))
    assert page.headline.startswith("A value under 9 mm occurred in")
    table = pd.DataFrame({"v_q10": 1.0, "v_q90": 3.0, "v_actual": np.tile([0.0, 2, 2, 2], 10)})
    assert Page(xuncert.report(table)).headline.startswith("The 80% intervals held 75%")


@pytest.mark.parametrize("name", ["verify", "calibrate"])
def test_a_saved_probability_keeps_the_side_of_its_event(raw, name):
    raw.uncert.events(9, below=True).to_netcdf("chances.nc")
    command(name, "chances.nc", "-o", "out")
    assert "A value under 9 mm occurred" in Page("out/report.html").text


def test_an_input_is_not_overwritten(raw):
    raw.to_netcdf("in.nc")
    with pytest.raises(xuncert.OutputError, match="input"):
        xuncert.report(xuncert.open_forecast("in.nc"), "in.nc")


def test_a_saved_calibration_alone_gives_the_evidence_of_its_history(raw):
    raw.to_netcdf("history.nc")
    raw.isel(init=0, drop=True).drop_vars("observed").to_netcdf("future.nc")
    command("fit", "history.nc", "--method", "scale", "--threshold", 12, "-o", "calibration.nc")
    Path("history.nc").unlink()
    command("calibrate", "future.nc", "--calibration", "calibration.nc", "-o", "out")
    fit, applied = Page("calibration.html"), Page("out/report.html")
    assert f"held {coverage(raw)} of outcomes, and now" in fit.headline
    assert applied.headline == fit.headline
    assert set(fit.figures) < set(applied.figures)
    assert "Method scale" in applied.text


def test_ninety_steps_give_a_small_page(raw):
    normal_forecast(inits=4, steps=90, ny=5, nx=6, width=0.5).to_netcdf("long.nc")
    command("calibrate", "long.nc", "--method", "scale", "-o", "out")
    assert Path("out/report.html").stat().st_size < 400_000
    assert re.findall(r"step \d+", Page("out/report.html").figures[-1]) == [
        "step 1",
        "step 45",
        "step 90",
    ]


def test_verify_names_the_better_forecast(raw):
    raw.to_netcdf("narrow.nc")
    normal_forecast(inits=5, steps=1).to_netcdf("honest.nc")
    command("verify", "narrow.nc", "honest.nc", "--threshold", 12, "-o", "out")
    page = Page("out/report.html")
    assert f"{coverage(raw)} of outcomes for “narrow”" in page.headline
    assert "“honest” has the lowest overall error" in page.text
    assert "event > 12 mm" in page.figures[-3]  # before the maps of skill and of observations


@pytest.mark.parametrize("covariate", ["slope.nc", "height"], ids=["raster", "column"])
def test_map_reports_its_held_out_coverage(raw, covariate):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 19, (2, 60))
    table = {"x": x, "y": y, "height": x, "clay": x + rng.normal(size=60)}
    pd.DataFrame(table).to_csv("points.csv", index=False)
    axes = {"y": np.arange(20.0), "x": np.arange(20.0)}
    xr.DataArray(np.tile(axes["x"], (20, 1)), axes, name="slope").to_netcdf("slope.nc")
    command(
        "map",
        "points.csv",
        covariate,
        "--target",
        "clay",
        "--estimator",
        "linear",
        "--threshold",
        9,
        "-o",
        "out",
    )
    page, held = Page("out/report.html"), pd.read_csv("out/scores.csv")["coverage"].item()
    assert f"held {held:.0%} of the held-out samples" in page.headline
    assert any("size of error to expect" in figure for figure in page.figures)
    assert any("PIT" in figure for figure in page.figures)


def test_verify_takes_the_side_of_the_event_from_a_saved_probability(raw):
    raw.uncert.events(9, below=True).to_netcdf("chances.nc")
    assert "Chance of under 9" in command("verify", "chances.nc", "-o", "out").out


def test_the_coordinates_of_the_distribution_are_never_shown(raw):
    calibrated = raw.isel(step=[0]).uncert.calibrate(keep_original=True, method="scale")
    assert "distribution_checksum" in calibrated.coords
    page = Page(xuncert.report(calibrated, threshold=12))
    assert not re.search("distribution|checksum", " ".join([page.text, *page.figures]))


@pytest.mark.parametrize(
    ("name", "options"),
    [("field", {}), ("forecast", {}), ("residual_sd", {}), ("fan", {"x": 400_000, "y": 5_000_000})],
)
def test_a_plot_of_the_quantiles_alone_does_not_compute_their_checksum(raw, name, options):
    calibrated = raw.uncert.calibrate(method="scale")
    checksum = calibrated["distribution_checksum"].variable.chunk()
    unread = checksum.data.map_blocks(lambda _: pytest.fail("computed"), meta=np.empty(0, "f4"))
    calibrated = calibrated.assign_coords(distribution_checksum=checksum.copy(data=unread))
    getattr(xuncert.plot, name)(calibrated, **options)


def test_the_verdict_on_one_run_claims_no_intervals_for_it(raw):
    calibrated = raw.sel(quantile=[0.5]).uncert.calibrate(keep_original=True)
    assert Page(xuncert.report(calibrated)).headline.startswith(
        f"The forecast had no intervals. Its new 80% ones hold {coverage(calibrated)}"
    )


def test_places_that_were_never_observed_are_hatched_on_the_maps_of_the_forecast():
    ds = xuncert.as_forecast(normal_forecast(inits=4, steps=2), crs="EPSG:32633")

    def figures(ds):
        maps = ds.isel(init=-1).drop_vars("observed")
        maps["residual_mean"] = (ds["observed"] - ds["forecast"].mean("quantile")).mean("init")
        maps["exceedance"] = maps.uncert.exceedance(11)
        return [picture.draw() for picture in pictures.of_forecast(maps)]

    def hatched(figure):
        paths = [p.get_path() for ax in figure.axes for p in ax.patches if p.get_hatch()]
        centres = np.stack(np.meshgrid(ds["x"], ds["y"]), -1).reshape(-1, 2)
        return [path.contains_points(centres).tolist() for path in paths]

    assert [hatched(figure) for figure in figures(ds)] == [[], []]
    unobserved = (ds["y"] == ds["y"][0]) & (ds["x"] > ds["x"][1])
    chances, quantiles = figures(ds.assign(observed=ds["observed"].where(~unobserved)))
    expected = unobserved.values.ravel().tolist()
    assert (hatched(chances), hatched(quantiles)) == (2 * [expected], 4 * [expected])
    assert "no observations" in chances.legends[0].get_texts()[0].get_text()
