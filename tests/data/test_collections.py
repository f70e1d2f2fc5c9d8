"""Images as people collect them: listed in tables, in groups, and in mixed sizes."""

import numpy as np
import pytest
from PIL import Image

from lipnets import InputSpec, UserError, data
from lipnets.data import examples, holdout


def write(root, names, size=lambda i: (4, 4), **tables):
    """An image's grey level is 10 plus its place in `names`. In a table's key, `__` stands for a slash."""
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size(i), 10 + i).save(root / name)
    for name, text in tables.items():
        (root / f"{name.replace('__', '/')}.csv").write_text(text)
    return root


def labelled(dataset, role="train"):
    split = getattr(dataset, role)
    return {
        int(image.max()) - 10: dataset.class_names[label]
        for image, label in zip(split.images, split.labels, strict=True)
    }


FILES = [f"jpg/{i}.png" for i in range(4)]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n0.png,b\n1.png,a\n2.png,b\n3.png,a\n",
        "id,breed\n3,a\n2,b\n1,a\n0,b\n",
        ",Label,path\n0,b,C:\\me\\jpg\\0.png\n1,a,jpg/1.png\n2,b,./jpg/2.png\n3,a,3.png\n4,a,gone.png\n",
        "Filename;Width;ClassId\n0.png;4;b\n1.png;4;a\n2.png;4;b\n3.png;4;a\n",
        "0.png,b\n1.png,a\n2.png,b\n3.png,a\n",
        "image,class_name,class_id\n0.png,b,1\n1.png,a,0\n2.png,b,1\n3.png,a,0\n",
    ],
)
def test_a_table_beside_the_images_gives_their_labels(text, tmp_path):
    write(tmp_path, FILES, labels=text)
    for path in tmp_path, tmp_path / "labels.csv":
        assert labelled(data.load("auto", path, holdout=0)) == dict(enumerate("baba"))
        split = data.read_examples(path, InputSpec((4, 4, 1)), ["a", "b"])
        assert split.labels.tolist() == [1, 0, 1, 0]


def test_numbered_labels_are_not_taken_for_numbered_files(tmp_path):
    write(tmp_path, FILES, t="label,id\n1.0,0\n0.0,1\n1.0,2\n,3\n")
    assert labelled(data.load("auto", tmp_path, holdout=0)) == {0: "1", 1: "0", 2: "1"}


def test_a_competition_s_sample_submission_and_our_own_answers_are_no_labels(tmp_path):
    files = ["train/a.png", "train/b.png", "test/a.png", "test/b.png"]
    write(tmp_path, files, train="id,label\na,x\nb,y\n", sample_submission="id,label\na,x\nb,x\n")
    (tmp_path / "answers.csv").write_text("file,row,class,radius\ntest/a.png,0,y,0.1\n")
    dataset = data.load("auto", tmp_path, holdout=0)
    assert (labelled(dataset), dataset.test) == ({0: "x", 1: "y"}, None)


def test_a_table_s_name_or_column_gives_the_split(tmp_path):
    write(tmp_path / "a", FILES, train="f,label\n0.png,x\n1.png,y\n", test="f,label\n2.png,y\n3.png,x\n")
    write(
        tmp_path / "b", FILES, all="f,label,split\n0.png,x,train\n1.png,y,train\n2.png,y,test\n3.png,x,test\n"
    )
    for name in "ab":
        assert labelled(data.load("auto", tmp_path / name), "test") == {2: "y", 3: "x"}


def test_traffic_signs_as_they_are_published(tmp_path):
    train = [
        f"Final_Training/Images/0000{c}/0000{track}_0000{frame}.ppm"
        for c in (0, 1)
        for track in range(4)
        for frame in range(3)
    ]
    tables = {"Final_Test__GT-final_test": "Filename;Width;ClassId\n00000.ppm;4;1\n00001.ppm;4;0\n"}
    tables["Final_Test__Images__GT-final_test.test"] = "Filename;Width;Height\n00000.ppm;4;4\n00001.ppm;4;4\n"
    write(tmp_path, [*train, "Final_Test/Images/00000.ppm", "Final_Test/Images/00001.ppm"], **tables)
    dataset = data.load("auto", tmp_path, validation=0.25, groups=r"^(\d+)_")
    assert labelled(dataset, "test") == {24: "00001", 25: "00000"}
    held, rest = ({name[-15:-10] for name in split.names} for split in (dataset.validation, dataset.train))
    assert len(held) == 1
    assert held.isdisjoint(rest)
    assert data.read_examples(tmp_path / "Final_Test", dataset.spec, dataset.class_names).labels.tolist() == [
        1,
        0,
    ]


def test_groups_come_from_a_column_or_an_array(tmp_path):
    rows = "".join(f"{i}.png,{i % 2},p{i // 4}\n" for i in range(20))
    write(tmp_path / "a", [f"{i}.png" for i in range(20)], t=f"file,finding,patient\n{rows}")
    x = np.arange(10, 30, dtype=np.uint8).reshape(-1, 1, 1, 1)
    np.savez(tmp_path / "b.npz", x=x, y=np.arange(20) % 2, patient=np.arange(20) // 4)
    for name in "a", "b.npz":
        held = labelled(data.load("auto", tmp_path / name, groups="patient"), "test")
        assert len(held) == 4
        assert len({i // 4 for i in held}) == 1


@pytest.mark.parametrize(
    ("files", "tables", "options", "message"),
    [
        (
            FILES,
            {"t": "file,dx,age\n0.png,a,1\n1.png,b,2\n"},
            {},
            "data.label_column to one of: file, dx, age",
        ),
        (FILES, {"t": "file,label\n0.png,a\n1.png,b\n"}, {"label_column": "dx"}, "has no column 'dx'"),
        (FILES, {"t": "file,label\n0.png,a\n1.png,b\n0.png,b\n"}, {}, "also listed as 'a'"),
        (["x/0.png", "y/0.png"], {"t": "file,label\n0.png,a\n"}, {}, "may be x/0.png or y/0.png"),
        (
            ["x/0.png", "x/1.png", "y/2.png"],
            {"t": "file,label\n0.png,a\n1.png,b\n2.png,b\n"},
            {},
            "different classes",
        ),
        (["x/0.png", "y/a_1.png"], {}, {"groups": "(.)_"}, "not in x/0.png"),
        (["x/0.png", "y/1.png"], {}, {"groups": "("}, "no pattern"),
        (
            ["train/x/p0.png", "train/y/q1.png", "test/x/p2.png"],
            {},
            {"groups": "^."},
            "both in the group 'p'",
        ),
    ],
)
def test_what_is_in_doubt_is_refused(files, tables, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        data.load("auto", write(tmp_path, files, **tables), **options)


def test_the_user_says_which_table_and_column(tmp_path):
    write(tmp_path / "images", ["x/0.png", "x/1.png", "y/2.png"])
    for last in "ab":  # an edit of the table is noticed
        (table := tmp_path / "t.csv").write_text(f"file,dx,age\n0.png,a,1\n1.png,b,2\n2.png,{last},33\n")
        dataset = data.load("auto", tmp_path / "images", labels=table, label_column="DX", holdout=0)
        assert labelled(dataset) == {0: "a", 1: "b", 2: last}
    told = examples.Labelling(str(table), "dx")
    assert examples.read(tmp_path / "images", dataset.spec, "ab", 0, labelling=told).labels.tolist() == [
        0,
        1,
        1,
    ]


def test_mixed_sizes_are_stretched_to_a_side_that_is_announced(tmp_path, caplog):
    write(tmp_path, [f"{i % 2}/{i}.png" for i in range(4)], lambda i: (60 + i, 40))
    pictures = [Image.open(path) for path in sorted(tmp_path.glob("*/*.png"))]
    for dataset in data.load("auto", tmp_path, holdout=0), data.from_arrays(pictures, [0, 0, 1, 1]):
        assert (dataset.spec.shape, dataset.spec.resize) == ((32, 32, 1), True)
    assert caplog.text.count("stretched to 32 x 32") == 2


@pytest.mark.parametrize("seed", range(20))
def test_no_split_parts_a_chain_of_copies_and_groups_or_loses_a_class(seed):
    rng = np.random.default_rng(seed)
    labels, digests, groups = rng.integers(0, 9, 60), rng.integers(0, 300, 60), rng.integers(0, 40, 60)
    unit, marks = holdout.units(digests, groups), np.zeros(60, bool)
    marks[holdout.sample(labels, unit, 0.3)] = True
    folds = list(holdout.folds(labels, unit, 1 / 3, seed))
    assert np.sum(folds, axis=0).max() == 1
    for held in marks, *folds:
        assert set(labels[~held]) == set(labels)
        assert not np.isin(digests[held], digests[~held]).any()
        assert not np.isin(groups[held], groups[~held]).any()
