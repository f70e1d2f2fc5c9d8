import csv
from html.parser import HTMLParser

import numpy as np
import pytest

from lipnets.reports import baseline, page, verdicts, writer
from lipnets.reports import text as tables
from lipnets.reports.findings import Exhibit, Findings

HOSTILE = ["<script>alert(1)</script>", '=HYPERLINK("x")', '"><img src=x onerror=alert(1)>']


def findings():
    """Certified, proved only by crown, undecided, broken twice, wrong, and one without a label."""
    interval = np.array([1, 0, 0, 0, 0, 0, 1], bool)
    return verdicts.Verdicts(
        reach=verdicts.Reach.of_eps(0.1),
        method="crown",
        class_names=HOSTILE,
        names=["@a.png", "b,\n.png", "c;=1", "{{ 7 * 7 }}", "\udcff\u202e.png", " +f", "猫.png"],
        labels=np.array([0, 0, 1, 1, 1, 2, -1]),
        predicted=np.array([0, 0, 1, 1, 1, 0, 2]),
        proved={"interval": interval, "crown": interval | (np.arange(7) == 1)},
        radius=np.array([0.3, 0.1, 0.09, 0.059999, 0.0, 0.4, 0.2]),
        broken_by=np.array(["", "", "", "pgd100", "square", "", ""]),
    )


def test_totals_by_hand():
    totals = findings().totals()
    assert totals["counts"] == {"certified": 3, "undecided": 1, "broken": 2, "wrong": 1}
    assert [totals[f"{kind}_accuracy"] for kind in ("clean", "attacked", "certified")] == [
        5 / 6,
        3 / 6,
        2 / 6,
    ]
    assert [(row["examples"], row["attacked_accuracy"]) for row in totals["classes"]] == [
        (2, 1),
        (3, 1 / 3),
        (1, 0),
    ]
    assert totals["broken_certificates"] == []
    curve = dict(zip(totals["curve"]["eps"], totals["curve"]["certified"], strict=True))
    assert (curve[0], curve[0.1], curve[max(curve)]) == (4 / 6, 2 / 6, 0)


def test_a_break_within_a_radius_is_a_broken_certificate():
    inflated = findings()
    inflated.radius[3] = 0.1
    assert inflated.totals()["broken_certificates"] == [3]


def test_an_interval_is_about_the_score_that_the_report_shows():
    report = Findings(verdicts.Reach.of_eps(0.1), {"attacked_accuracy": 0.0}, findings()).report
    assert report["intervals_95"]["attacked_accuracy"] == pytest.approx(
        [0, 1.96**2 / (6 + 1.96**2)], abs=1e-4
    )


def test_eps_is_written_as_people_write_it():
    assert [tables.eps_text(eps) for eps in (8 / 255, 0.1, 0.2, 0, 3)] == ["8/255", "0.1", "0.2", "0", "3"]


def test_names_stay_text_in_the_csv_file(tmp_path):
    tables.write_csv(
        tmp_path / "examples.csv", list(columns := findings().columns()), zip(*columns.values(), strict=True)
    )
    rows = list(csv.DictReader((tmp_path / "examples.csv").read_text(encoding="utf-8").splitlines()))
    expected = ["'@a.png", r"b,\n.png", "c;'=1", "{{ 7 * 7 }}", r"\udcff\u202e.png", "' +f", "猫.png"]
    assert [row["file"] for row in rows] == expected
    assert (rows[2]["label"], rows[6]["label"], rows[3]["radius"]) == ("'" + HOSTILE[1], "", "0.059999")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("shape", "pictures"), [((2, 3, 1), 2), ((2, 3, 3), 2), ((2, 2, 5), 2)])
def test_the_page_is_self_contained_and_names_stay_text(tmp_path, shape, pictures):
    results, x = findings(), np.zeros(shape, np.float32)
    exhibits = [Exhibit(3, 2, {"original": x, "change": x}), Exhibit(4)]
    facts = {"task": "images", "model": HOSTILE[0], "data": HOSTILE[2], "attack": "all"}
    grid = {"Columns": [["name"], [HOSTILE[0]]]}
    page.write(
        tmp_path / "report.html", Findings(results.reach, facts, results, tables=grid, exhibits=exhibits)
    )
    shown = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(text in shown.text for text in [*HOSTILE, "{{ 7 * 7 }}", "radius 0.05999", "33.33%"])
    assert not {tag for tag, _ in shown.tags} & {"script", "link", "a"}
    sources = [attrs["src"] for _, attrs in shown.tags if "src" in attrs]
    assert [source[:11] for source in sources] == ["data:image/"] * (1 + pictures)


def test_the_constant_answer_and_the_classes_by_hand():
    totals = findings().totals()
    assert (totals["constant_class"], totals["constant_accuracy"]) == (HOSTILE[1], 3 / 6)
    assert (totals["balanced_clean_accuracy"], totals["balanced_certified_accuracy"]) == (2 / 3, 1 / 3)
    assert (totals["worst_class"], totals["worst_class_certified_accuracy"]) == (HOSTILE[1], 0)
    assert totals["beats_constant"] is False
    assert all(share in totals["warning"] for share in ("50.00%", "83.33%", "33.33%"))


@pytest.mark.parametrize(
    ("examples", "certified", "beats"),
    [
        ([7, 0, 3], [7, 0, 1], True),
        ([7, 0, 3], [7, 0, 0], False),
        ([0, 4, 0], [0, 4, 0], None),
        ([0] * 3, [0] * 3, None),
    ],
)
def test_only_a_model_that_does_not_beat_the_constant_answer_is_warned_of(examples, certified, beats):
    figures = baseline.figures(np.array([examples, examples, certified]), "abc")
    assert tuple(figures) == baseline.KEYS
    assert (figures["beats_constant"], bool(figures["warning"])) == (beats, beats is False)


def test_the_confusion_matrix_keeps_the_classes_with_the_most_mistakes():
    shown, counts = findings().confusion(30)
    assert (shown.tolist(), counts.tolist()) == ([0, 1, 2], [[2, 0, 0, 0], [0, 3, 0, 0], [1, 0, 0, 0]])
    crowded = findings()
    crowded.predicted[:3] = 2, 2, 0
    shown, counts = crowded.confusion(2)
    assert (shown.tolist(), counts.tolist()) == ([0, 2], [[0, 2, 0], [1, 0, 0]])
    assert crowded.confusion(1)[1].tolist() == [[0, 2]]


def test_the_page_and_the_terminal_show_mistakes_and_use_the_units_of_eps(tmp_path):
    results = findings()
    results.reach, facts = (
        verdicts.Reach.of_eps(8 / 255),
        {"task": "images", "data": "d", "user_layers": ["Mine"]},
    )
    found = Findings(results.reach, facts, results, exhibits=[Exhibit(0), Exhibit(5)])
    page.write(tmp_path / "report.html", found)
    shown = Page((tmp_path / "report.html").read_text(encoding="utf-8")).text
    for text in (shown, writer.terminal(found)):
        wanted = ["eps 8/255", "76.5/255", "Median certified radius: 19.12/255", "does not beat", "Mine"]
        assert [
            part for part in [*wanted, "Constant answer", "Balanced", "Worst class"] if part not in text
        ] == []
        assert "0.3" not in text
    assert f"{HOSTILE[2]}, taken for {HOSTILE[0]}" in shown.partition("Misclassified examples")[2]
    assert all(f"{name}{row}" in shown for name, row in zip(HOSTILE, ["200", "030", "100"], strict=True))
