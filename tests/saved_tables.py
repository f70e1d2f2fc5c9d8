"""One frame in each of the forms in which people save a table."""

import gzip
import io

import openpyxl


def csv(frame, **how):
    return frame.to_csv(index=False, **how)


def workbook(frame, title=(), formats=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (*title, frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()):
        book.active.append(list(row))
    for column, number_format in dict(formats).items():
        for cell in book.active[column]:
            cell.number_format = number_format
    book.save(file)
    return file.getvalue()


def padded(frame, text=""):
    return text + "," * (frame.shape[1] - 1) + "\n"


# By a file name, whose suffix counts.
FORMS = {
    "semicolons.csv": lambda frame: csv(frame, sep=";", decimal=","),
    "quoted_commas.csv": lambda frame: csv(frame, decimal=","),
    "tabs.csv": lambda frame: csv(frame, sep="\t"),
    "blanks.csv": lambda frame: csv(frame, sep=" ", na_rep="NA").replace(" ", "  "),
    "spaces.csv": lambda frame: csv(frame).replace(",", ", "),
    "hint.csv": lambda frame: "sep=;\n" + csv(frame, sep=";"),
    "title.csv": lambda frame: "Plant 3, north\nof May\n\n" + csv(frame, sep=";", decimal=","),
    "padded_title.csv": lambda frame: padded(frame, "Plant 3") + padded(frame) + csv(frame),
    "empty_rows.csv": lambda frame: csv(frame).replace("\n", "\n\n" + padded(frame), 3) + padded(frame),
    "joined.csv": lambda frame: csv(frame[:3]) + csv(frame[3:]),
    "bom.csv": lambda frame: "\ufeff" + csv(frame, lineterminator="\r\n"),
    "unicode.txt": lambda frame: csv(frame, sep="\t", decimal=",").encode("utf-16"),
    "windows.csv": lambda frame: csv(frame, sep=";", decimal=",").encode("cp1252"),
    "packed.csv.gz": lambda frame: gzip.compress(csv(frame).encode()),
    "book.xlsx": lambda frame: workbook(frame, [["Plant 3"], []]),
    "a[1]*.csv": csv,
}


def save(frame, path, form=None):
    content = FORMS[form or path.name](frame)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
