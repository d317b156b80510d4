import json

from PIL import Image

from subjmap.experiments.demo import run_demo


def test_demo_maps_localizes_plans_swings_up_and_plots(tmp_path):
    demo = run_demo(tmp_path / "demo.png")
    facts = json.loads(json.dumps(demo.facts))
    short, long = facts["short_run"], facts["long_run"]
    assert short["r2"]["are"] > 0.98 > max(short["r2"]["pca"], short["r2"]["sde"])
    assert short["localization_error"] < 1.5 * short["oracle_error"]
    assert (short["plan"], round(short["plan_miss"], 6)) == ("R5", 0)
    assert long["error"]["are-graph"] < 0.3 < long["error"]["pca"]
    assert long["trip_miss"] < 1
    pendulum = facts["pendulum"]
    assert (pendulum["coordinates"], pendulum["velocities"]) == ("1 angle", 1)
    assert pendulum["r2"] > 0.995
    assert pendulum["final_error_degrees"] < 5
    assert all(word in demo.text for word in ("Learned", "Localized", "Planned", "Navigated"))
    with Image.open(tmp_path / "demo.png") as figure:
        assert len(figure.getcolors(2**24)) > 1000
