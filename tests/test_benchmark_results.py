"""What the benchmark makes of its figures. Every time here is made up."""

import json

import pytest

from benchmarks import report
from benchmarks.comparison import catch_up, costs, speed
from benchmarks.publish import filled, publish
from benchmarks.results import load, merged

MIB = 2**20

VERSION_1 = """{
 "format_version": 1,
 "machine": {"processor": "AMD EPYC", "versions": {"torch": "2.13.0"}},
 "settings": {"rounds": 2, "round_seconds": 0.3, "batch_scale": 1, "depth_scale": 1, "threads": 2,
              "timeout": 900},
 "sides": {"cpu": "cpu", "ort": "ort", "inductor": "torch.compile"},
 "workloads": {"mlp_sgd": {"title": "MLP", "group": "training", "random": false, "sides": {
  "cpu": {"agrees": null, "setup_seconds": 1, "first_steps_seconds": [2, 2, 2, 2, 2, 2, 2, 2, 2, 2],
          "usage_after_first_steps": {"peak_bytes": 104857600}, "round_seconds": [2, 2],
          "usage": {"peak_bytes": 104857600}, "step_seconds": 2,
          "speed": {"median": 1.0, "low": 1.0, "high": 1.0}},
  "ort": {"agrees": true, "setup_seconds": 2, "first_steps_seconds": [14, 1, 1, 1, 1, 1, 1, 1, 1, 1],
          "usage_after_first_steps": {"peak_bytes": 157286400}, "round_seconds": [1, 1],
          "usage": {"peak_bytes": 157286400, "runs": 44, "sessions_created": 15, "fallbacks": {}},
          "step_seconds": 1, "speed": {"median": 2.0, "low": 2.0, "high": 2.0}},
  "inductor": {"error": "exit status 1"}}}}
}"""


def record(step, first=None, setup=0, mib=100, baseline=None):
    """A side that ran 20 steps, each of `step` seconds but for the first."""
    own = {
        "agrees": True,
        "setup_seconds": setup,
        "first_steps_seconds": [first or step] + [step] * 9,
        "round_seconds": [step, step],
        "round_steps": [5, 5],
        "step_seconds": step,
        "usage": {"peak_bytes": mib * MIB},
    }
    own["speed"] = speed((baseline or own)["round_seconds"], own["round_seconds"])
    return own | costs(baseline or own, own)


def row(title, *traits, cpu=4, **sides):
    baseline = record(cpu)
    records = {name: s if "error" in s else record(**s, baseline=baseline) for name, s in sides.items()}
    fields = {"title": title, "group": "training", "random": False, "traits": list(traits)}
    return fields | {"sides": {"cpu": baseline, **records}}


def run(*rows, threads=2):
    return {
        "format_version": 2,
        "machine": {"processor": "AMD EPYC", "versions": {"torch": "2.13.0"}},
        "settings": {"rounds": 2, "batch_scale": 1, "depth_scale": 1, "threads": threads},
        "sides": {side: side for each in rows for side in each["sides"]},
        "workloads": {each["title"]: each for each in rows},
    }


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        ({"step": 2}, {"step": 1, "extrapolated": False}),
        ({"step": 2, "first": 11}, {"step": 5, "extrapolated": False}),
        ({"step": 2, "setup": 29}, {"step": 15, "extrapolated": False}),
        ({"step": 2, "first": 103}, {"step": 51, "extrapolated": True}),
        ({"step": 4, "first": 5}, None),
        ({"step": 4.1, "first": 0.1}, None),
    ],
)
def test_catching_up(side, expected):
    baseline = record(4)
    assert catch_up(baseline, record(**side, baseline=baseline)) == expected


def test_a_lead_that_is_lost_again_is_not_catching_up():
    baseline = record(4)
    side = record(2, baseline=baseline)
    side["first_steps_seconds"][3] = 16
    assert catch_up(baseline, side) == {"step": 7, "extrapolated": False}


def test_means_include_the_slow_rows_and_single_out_the_applications():
    fast, slow = row("fast", ort={"step": 0.5}), row("slow", "application", ort={"step": 8, "mib": 400})
    lines = report.sections(run(fast, slow))["means"].splitlines()
    assert lines[2:] == [
        "| Training (2) | ort | **2.00x** | 0.50x | +2.50 s (+40.00 s) | +0.00 s | never | 1 "
        "| 2.00x (4.00x) |",
        "| Training, applications only (1) | ort | **0.50x** | 0.50x | +40.00 s (+40.00 s) | +0.00 s "
        "| never | 1 | 4.00x (4.00x) |",
    ]


def test_a_peer_that_misses_a_row_is_compared_on_the_rest():
    late = {"error": "not finished in 300 s", "timed_out": True}
    results = run(row("a", ort={"step": 2}, inductor={"step": 1}), row("b", ort={"step": 8}, inductor=late))
    sections = report.sections(results)
    assert "1 of 2 rows. Over those it has 4.00x, and ort 2.00x." in sections["means"]
    assert "| b | 4.0 s | 0.50x (0.50-0.50) | took too long |" in sections["speed"]


def test_version_1_is_read(tmp_path):
    file = tmp_path / "results.json"
    file.write_text(VERSION_1)
    text = report.markdown(load(file))
    assert text == report.markdown(json.loads(VERSION_1))
    assert "| MLP | 2.0 s | 2.00x (2.00-2.00) | did not run |" in text
    assert "| MLP | 20.0 s | 23.0 s (+3.00 s) | did not run |" in text
    assert "| MLP | 14 (extrapolated) | did not run |" in text
    assert "| MLP | 100 | 150 (1.50x) | did not run |" in text


@pytest.mark.parametrize("text", ['{"format_version": 3}', "[]", "{"])
def test_a_file_in_another_format_is_refused_by_name(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=r"other\.json cannot be read"):
        load(tmp_path / "other.json")


@pytest.mark.parametrize("order", [1, -1])
def test_joined_runs_keep_their_own_ratios_and_show_the_baseline_of_ort(order):
    runs = [run(row("a", ort={"step": 2})), run(row("a", cpu=9, inductor={"step": 3}))]
    sides = merged(runs[::order])["workloads"]["a"]["sides"]
    assert sides["cpu"]["step_seconds"] == 4
    assert (sides["ort"]["speed"]["median"], sides["inductor"]["speed"]["median"]) == (2, 3)


def test_runs_under_different_conditions_are_not_joined():
    with pytest.raises(ValueError, match="threads"):
        merged([run(row("a")), run(row("b"), threads=4)])
    with pytest.raises(ValueError, match="inductor"):
        merged([json.loads(VERSION_1), run(row("a", inductor={"step": 1}))])


def test_publishing_rewrites_only_its_block_and_draws_the_chart(tmp_path):
    page, file = tmp_path / "speed.md", tmp_path / "results.json"
    page.write_text("# Speed\n\nProse.\n")
    for step in 1, 2:
        file.write_text(json.dumps(run(row("a", ort={"step": step}))))
        publish([file], page, sides=["ort"], charted=["ort"])
    text = page.read_text()
    assert text.startswith("# Speed\n\n<!-- results -->\n")
    assert text.endswith("<!-- end of results -->\n\nProse.\n")
    for written in text, (tmp_path / "speed.svg").read_text():
        assert "2.00x" in written
        assert "4.00x" not in written


def test_a_block_chooses_its_sections():
    page = filled("<!-- results: b -->old<!-- end of results -->", {"a": "first", "b": "second"})
    assert page == "<!-- results: b -->\n\nsecond\n\n<!-- end of results -->"


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("<!-- results: c --><!-- end of results -->", "'c' is not one of a"),
        ("<!-- results -->Prose.<!-- results --><!-- end of results -->", "not closed"),
    ],
)
def test_a_malformed_block_is_refused(page, message):
    with pytest.raises(ValueError, match=message):
        filled(page, {"a": "first"})
