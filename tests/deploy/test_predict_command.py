"""`lipnets predict`, and `Classifier.predict` on paths."""

import csv
import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_classifier import CLASSES, EPS, SPEC, classifier, examples

from lipnets import InputSpec, UserError, batched, cli, testing
from lipnets.data import streaming

IMAGES = examples()[0][:12]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().save("tiny.npz")
    Path("photos/more").mkdir(parents=True)
    for i, image in enumerate(IMAGES):
        Image.fromarray(image[..., 0]).save(f"photos/img{i}.png" if i < 11 else "photos/more/=last.PNG")


@pytest.fixture
def predict(capsys):
    def run(*words, code=0, model="tiny.npz"):
        assert cli.main(["predict", model, *words]) == code
        printed = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(printed.out))), printed.err

    return run


def answers(rows):
    return [[row[key] for key in ("class", "probability", "radius", "certified")] for row in rows]


def test_a_folder_gets_the_library_s_answers_in_order(predict):
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/.DS_Store").write_text("litter")
    Path("photos/more/loop").symlink_to("..")
    rows, said = predict("photos")
    assert [row["file"] for row in rows] == [
        *(f"photos/img{i}.png" for i in range(11)),
        "photos/more/=last.PNG",
    ]
    result = classifier().certify(IMAGES, None, EPS)
    assert 0 < result.certified.sum() < len(IMAGES)
    assert [row["class"] for row in rows] == [CLASSES[i] for i in result.predicted]
    assert [row["certified"] == "true" for row in rows] == result.certified.tolist()
    np.testing.assert_allclose([float(row["radius"]) for row in rows], classifier().radius(IMAGES), 2e-3)
    wanted = classifier().probabilities(IMAGES).max(axis=1)
    np.testing.assert_allclose([float(row["probability"]) for row in rows], wanted, atol=1e-6)
    assert "Skipping 1 file(s)" in said
    assert {row["certified"] for row in predict("photos", "--eps", "255/255")[0]} == {"false"}
    assert classifier().predict("photos").tolist() == result.predicted.tolist()
    assert classifier().predict([Path("photos/img2.png"), "photos/more/=last.PNG"]).tolist() == [
        2,
        result.predicted[-1],
    ]


def test_arrays_and_any_batch_size_give_the_same_rows(predict, monkeypatch):
    wanted = answers(predict("photos")[0])
    np.save("bytes.npy", IMAGES[..., 0])
    np.save("floats.npy", np.asfortranarray(IMAGES / 255))
    np.save("one.npy", IMAGES[0].astype(">i4"))
    np.savez_compressed("labelled.npz", x=IMAGES, y=np.arange(12))
    monkeypatch.setattr(batched, "CHUNK", 5)
    rows, _ = predict("bytes.npy", "floats.npy", "labelled.npz", "one.npy")
    assert answers(rows) == [*wanted * 3, wanted[0]]
    assert [(row["file"], row["row"]) for row in rows[11:13]] == [("bytes.npy", "11"), ("floats.npy", "0")]


def test_what_cannot_be_read_gets_a_row_with_the_reason_and_the_rest_go_on(predict):
    Path("cut.png").write_bytes(Path("photos/img0.png").read_bytes()[:50])
    Path("text.jpg").write_text("hello")
    Path("empty").mkdir()
    Path("cut.npy").write_bytes(b"\x93NUMPY")
    Image.new("L", (5, 4)).save("wide.png")
    np.save("pickle.npy", np.array([{}]))
    np.save("flat.npy", np.zeros((3, 16)))
    np.save("none.npy", IMAGES[:0])
    np.save("holes.npy", IMAGES[:3] / 255 * np.array([1, np.nan, 1])[:, None, None, None])
    reasons = {
        "cut.png": "damaged",
        "text.jpg": "not an image",
        "gone.png": "does not exist",
        "empty": "nothing to classify",
        "cut.npy": "damaged",
        "wide.png": "model takes [4, 4, 1]",
        "pickle.npy": "objects",
        "flat.npy": "model takes [4, 4, 1]",
        "none.npy": "no examples",
    }
    rows, said = predict(*reasons, "holes.npy", "photos/img1.png", code=1)
    assert [(row["file"], row["class"], reasons[row["file"]] in row["error"]) for row in rows[:9]] == [
        (name, "", True) for name in reasons
    ]
    assert [(row["row"], row["class"], "NaN" in row["error"]) for row in rows[9:]] == [
        *(("0", "ant", False), ("1", "", True), ("2", "cow", False), ("", "bee", False))
    ]
    assert "Not read: 10" in said
    assert predict("cut.png", code=1)[0][0]["radius"] == ""
    with pytest.raises(UserError, match=r"cut\.png is damaged"):
        classifier().predict(["photos", "cut.png"])


def table(text, columns=("a", "größe"), name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [
        item.error or item.x.tolist()
        for item in streaming.items([Path(name)], InputSpec((2,), columns=columns))
    ]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("größe,id,a\n1,x,0.5\n0,y,.25", ("a", "größe")),
        ('\r\na ; größe;\r\n 5e-1 ;TRUE;\r\n\r\n"0.25";0;\r\n'.encode("utf-8-sig"), ("a", "größe")),
        ("a\tgröße\n0.5\t1\n0.25\t0\n".encode("utf-16"), ("a", "größe")),
        ("A,Größe\n0.5,1\n0.25,0\n,\n,\n", ("a", "größe")),
        ("0.5,1\n0.25,0\n", ("a", "größe")),
        ("0.5,1,\n0.25,0,\n", ()),
        ("1,0\n1,0.5\n0,0.25\n", ("0", "1")),
        ("any,names\n0.5,1\n0.25,0\n", ()),
        (",0,1\n0,0.5,1\n1,0.25,0\n", ()),
    ],
)
def test_a_table_is_read_as_people_save_it(text, columns):
    assert table(text, columns) == [[0.5, 1], [0.25, 0]]


def test_a_bad_cell_costs_its_row_and_a_bad_header_the_file():
    found = table("a;größe\n1,000;1\n;1\nnan;0\n1\n1;1;1\n2;0\n;\n1;1\n")
    reasons = [
        "'1,000' in the column 'a'",
        "has ''",
        "'nan'",
        "1 cells",
        "3 cells",
        "must lie in [0, 1]",
    ]
    assert [
        reason in error and f"Row {row} " in error
        for row, (reason, error) in enumerate(zip(reasons, found, strict=False))
    ] == [True] * 6
    assert found[6:] == [[1, 1]]
    for text, reason in {
        "a,b\n1,1": "lacks",
        "a,a,größe\n1,1,1": "repeats",
        "1,1,1": "3 columns",
        "a,größe": "no examples",
        "": "is empty",
        "0,1\n1,1": "could be a row",
        'a,größe\n"1,1\n1,1': "Check its quotes",
    }.items():
        [error] = table(text)
        assert reason in error


def test_a_table_s_rows_are_classified(predict):
    pandas = pytest.importorskip("pandas")
    model = testing.smallest_entry(2)
    model = model.replace(inputs=InputSpec((2,), columns=("a", "b")))
    model.save("table.npz")
    frame = pandas.DataFrame({"b": [0.9, 0.4, None], "a": [0.1, 0.5, 0.5]})
    frame.to_csv("t.csv")
    frame.to_parquet("t.parquet")
    rows, _ = predict("t.csv", "t.parquet", "--eps", "0.2", model="table.npz", code=1)
    assert [(row["row"], row["class"], row["certified"]) for row in rows] == [
        ("0", "0", "true"),
        ("1", "1", "false"),
        ("2", "", ""),
    ] * 2


def test_out_replaces_only_its_own_files(predict):
    wanted, _ = predict("photos")
    for _ in range(2):
        assert predict("photos", "--out", "photos/p.csv") == (
            [],
            f"Predicted: 12. Certified at eps 0.1: {sum(row['certified'] == 'true' for row in wanted)}.\n",
        )
    assert list(csv.DictReader(Path("photos/p.csv").read_text().splitlines())) == wanted
    Path("mine.csv").write_text("precious")
    assert "--force" in predict("photos", "--out", "mine.csv", code=2)[1]
    assert "also an input" in predict("photos", "--out", "tiny.npz", "--force", code=2)[1]
    assert Path("mine.csv").read_text() == "precious"
    predict("photos", "--out", "mine.csv", "--force")


def test_images_are_resized_as_in_training_and_eps_may_be_unknown(predict):
    classifier().replace(inputs=InputSpec((4, 4, 1), resize=True), config={}).save("resizing.npz")
    Image.new("RGB", (9, 7), "white").save("white.bmp")
    [row], said = predict("white.bmp", model="resizing.npz")
    assert (row["class"], row["certified"]) == (CLASSES[classifier().predict(np.ones((1, 4, 4)))[0]], "")
    assert "give --eps" in said


def test_reading_holds_no_more_for_many_examples_than_for_few():
    def peak(count):
        np.save("many.npy", np.zeros((count, 64, 64), np.uint8))
        tracemalloc.start()
        spec = InputSpec((64, 64, 1), SPEC.range)
        assert sum(map(len, streaming.arrays([Path("many.npy")], spec))) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(12_000) < 1.1 * peak(3_000)
