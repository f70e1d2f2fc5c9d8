"""The one reader of delimited text, and the numbers in its cells."""

import gzip
import io
import os
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
import saved_tables

from lipnets import InputSpec, UserError
from lipnets.data import feature_rows, streaming
from lipnets.graphs import load_graph
from lipnets.graphs.graph import fingerprint
from lipnets.io import cell_numbers, delimited, limits, text_lines

FRAME = pd.DataFrame({"größe": [0.5, 1.234, 30, 4000.25, -2], "b": [1, 0, 1, 2, 7], "c": [0.125] * 5})


def read(content, *names):
    return delimited.read(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "t", names)


@pytest.mark.parametrize("form", saved_tables.FORMS)
@pytest.mark.parametrize("columns", [tuple(FRAME), ()])
def test_feature_vectors_in_every_form(form, columns, tmp_path):
    path, spec = saved_tables.save(FRAME, tmp_path / form), InputSpec((3,), (-9, 9e3), columns=columns)
    assert [item.error or item.x.tolist() for item in streaming.items([path], spec)] == (
        FRAME.to_numpy(np.float32).tolist()
    )


@pytest.mark.parametrize("form", saved_tables.FORMS)
@pytest.mark.parametrize("nodes", [["ann", "Zoë", "cy", "dee", "eve"], [10, 11, 12, 13, 14]], ids=str)
def test_graphs_in_every_form(form, nodes, tmp_path):
    frames = {
        "edges": pd.DataFrame({"source": nodes, "target": np.roll(nodes, 1)}),
        "labels": pd.DataFrame({"node": nodes, "label": ["Süd", "Nord", "Süd", "Süd", "Nord"]}),
        "features": pd.DataFrame({"id": nodes}).join(FRAME),
    }
    graphs = []
    for folder, how in ((tmp_path / "clean", "a[1]*.csv"), (tmp_path / "saved", form)):
        folder.mkdir()
        for name, frame in frames.items():
            saved_tables.save(frame, folder / f"{name}.{how.partition('.')[2]}", how)
        graphs.append(load_graph(folder))
    assert fingerprint(graphs[1]) == fingerprint(graphs[0])
    assert (graphs[1].ids, graphs[1].class_names) == (graphs[0].ids, ("Nord", "Süd"))


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("Filename;ClassId\n00000.ppm;016\n", ["Filename", "ClassId"], [["00000.ppm", "016"]]),
        ("a.png,cat\nb.png,cat\n", [], [["a.png", "cat"], ["b.png", "cat"]]),
        ("a.png,\nb.png,3\n", [], [["a.png", ""], ["b.png", "3"]]),
        ("0,5;1,5\n0,2;0,7\n", [], [["0,5", "1,5"], ["0,2", "0,7"]]),
        ("a, m;b, m\n0,5;1,5\n", ["a, m", "b, m"], [["0,5", "1,5"]]),
        ("a,b\n1,x;y\n2,u;v\n", ["a", "b"], [["1", "x;y"], ["2", "u;v"]]),
        ('a,b\n1,"x;\ny"\n#2,5" nail\n', ["a", "b"], [["1", "x;\ny"], ["#2", '5" nail']]),
        ("Plant 3\n1,2,3\n", [], [["1", "2", "3"]]),
        ("Plant 3,\n1,2\n", [], [["1", "2"]]),
        ("NA,\n1,2\n", [], [["NA", ""], ["1", "2"]]),
        ("```csv\na,b\n1,2\n```\n", ["a", "b"], [["1", "2"]]),
        ("air temp\n1\n2\n", ["air temp"], [["1"], ["2"]]),
        (",value\nann,x\n", ["", "value"], [["ann", "x"]]),
        ("0,1\n0.5,1.0\n", ["0", "1"], [["0.5", "1.0"]]),
        ("0,1,2\n" + "5,1,0\n" * 10, ["0", "1", "2"], [["5", "1", "0"]] * 10),
        ("1,2,3\n4,5,6\n", [], [["1", "2", "3"], ["4", "5", "6"]]),
        ('"a,b"\n"1,2"\n', ["a", "b"], [["1", "2"]]),
    ],
)
def test_the_header_and_the_cells(text, header, rows):
    assert read(text) == (header, rows)


def test_known_names_find_the_header():
    assert read("x,2019,2020\n1,2,3\n", "X") == (["x", "2019", "2020"], [["1", "2", "3"]])
    assert read("state\nBy,me\nx,y,state\n1,2,3\n", "state") == (["x", "y", "state"], [["1", "2", "3"]])
    assert read("size\n1,5\n2,5\n", "size") == (["size"], [["1,5"], ["2,5"]])
    assert read("4,7,1,0\n2,3,5,1\n", "4")[0] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,1,2\n3,4,5\n", "could be a row"),
        ("a,b\n1,2\n\n1,2,3\n", "Line 4 of t has 3 cells"),
        ("a,b,c\n1,2\n" + "1,2,3\n" * 5, "Line 2 of t has 2 cells"),
        ('a,b\n1,"2\n3,4\n5,6\n', "Line 2 of t is malformed"),
        ("\n,,\n", "is empty"),
        (b"\x93NUMPY\1\0v\0{}", "cannot be read as"),
    ],
)
def test_each_fault_is_named(content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_the_whole_file_shows_its_encoding(monkeypatch):
    monkeypatch.setattr(text_lines, "READ_BYTES", 7)
    for encoding in ("utf-8", "cp1252", "utf-16-le", "utf-32"):
        for last in ("£3 ½ °C", "é\xa0» é"):
            assert read(("a,b\n" + "1,x\n" * 9 + f"2,{last}").encode(encoding))[1][-1] == ["2", last]


def test_a_pipe_is_read():
    out, into = os.pipe()
    os.write(into, b"a;b\n1;2\n")
    os.close(into)
    with open(out, "rb") as file:
        assert delimited.read(file, "pipe") == (["a", "b"], [["1", "2"]])


def test_packed_files_may_not_grow_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    monkeypatch.setattr(limits, "EXPANSION", 2)
    for content in (gzip.compress(b"1,2\n" * 1000), saved_tables.workbook(FRAME)):
        with pytest.raises(UserError, match="when unpacked"):
            read(content)


def test_a_workbook_is_read_in_the_units_that_it_shows(caplog):
    frame = pd.DataFrame({"a": [0.3, 0.075], "b": [4, 5], "c": pd.to_datetime(["2024-02-16", None])})
    content = saved_tables.workbook(frame, formats={"A": "0%", "B": '0"%"'})
    assert read(content)[1] == [["30%", "4", "2024-02-16"], ["7.5%", "5", ""]]
    book, file = openpyxl.load_workbook(io.BytesIO(content)), io.BytesIO()
    book.create_sheet("empty", 0)
    book.create_sheet("notes", 1).append(["by me"])
    book.save(file)
    assert read(file.getvalue()) == read(content)
    assert "only 'Sheet' is read" in caplog.text


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (
            "30%|$4,000|-$2.5|(3)|\u22127|\uff11\uff12|1 234|1'234.5|1e-3",
            [30, 4e3, -2.5, -3, -7, 12, 1234, 1234.5, 1e-3],
        ),
        ("1.234,5 €|12,5 %|1.234|1,234", [1234.5, 12.5, 1234, 1.234]),
        ("1,234|0.5|1,234,567|1.234", [1234, 0.5, 1234567, 1.234]),
        ("1,234|7|1.234", [None, 7, 1.234]),
        ("20.123|21.456|22,5", [None, None, 22.5]),
        ("16.02.2024|1_000|5²|--1|(-1)|1,23,4|12 kg|inf|%", [None] * 9),
    ],
)
def test_numbers_mean_what_the_user_sees(cells, values):
    reader = cell_numbers.NumberReader()
    reader.learn(cells.split("|"))
    assert [v if np.isfinite(v) else None for v in map(reader.read, cells.split("|"))] == values


def test_a_named_decimal_mark_overrides():
    assert [cell_numbers.NumberReader(mark).read("1,234") for mark in ".,"] == [1234, 1.234]
    assert np.isnan(cell_numbers.NumberReader(",").read("0.5"))


def test_many_rows_take_no_more_memory_than_few(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "READ_BYTES", 2**12)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 100)

    def peak(count):
        (tmp_path / "t.csv").write_text("a;b\n" + "0,5;17\n" * count)
        tracemalloc.start()
        assert (
            sum(row == [0.5, 17] for row in feature_rows.read(str(tmp_path / "t.csv"), InputSpec((2,))))
            == count
        )
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10_000) < 1.5 * peak(2_000)
