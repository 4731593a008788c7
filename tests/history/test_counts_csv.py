import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from falconet.history.counts_csv import csv_lines
from rig import need

PLAIN = ["gate", "Tür 2", "门", "a,b", 'say "hi"', "a;b", "market 2", "mayor", "e5", "line-1", "true north"]  # fmt: skip
CONVERTED = [
    "=1+1", "+1", "-1", "@SUM(A1)", " =1+1", "007", "1-2", "1e5", "1.5", "5%", "$5", "(1)", "12:30",
    "2026-01-02", "TRUE", "false", "May 1", "sept-2", "Dec1", "January 2026", "'a", "\uff1d1+1", '"=1"',
]  # fmt: skip
REPEATED_HOUR = ["2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"]


def sheet(names, starts=REPEATED_HOUR[:1]):
    numbers = {"kind": "line", "in": 3, "out": 1, "visits": 0}
    rows = [
        {"start": start, "camera": name, "name": name, "label": name} | numbers
        for start in starts
        for name in names
    ]
    return b"".join(csv_lines(rows))


def test_the_repeated_hour_differs_in_utc():
    assert sheet(["ü"], REPEATED_HOUR).decode() == (
        "\ufeffstart,start_utc,camera,kind,name,label,in,out,visits\r\n"
        '2026-10-25 02:00:00,2026-10-25 00:00:00,"ü","line","ü","ü",3,1,0\r\n'
        '2026-10-25 02:00:00,2026-10-25 01:00:00,"ü","line","ü","ü",3,1,0\r\n'
    )


def test_only_names_that_would_be_converted_get_an_apostrophe():
    rows = list(csv.DictReader(io.StringIO(sheet(PLAIN + CONVERTED).decode("utf-8-sig"))))
    for column in "camera", "name", "label":
        assert [row[column] for row in rows] == PLAIN + [f"'{name}" for name in CONVERTED]


def test_no_formula_starts_where_the_separator_is_a_semicolon():
    (_, cells) = csv.reader(io.StringIO(sheet(["a;=1+1;"]).decode()), delimiter=";")
    assert cells.count("'=1+1") == 3


@pytest.mark.parity
@pytest.mark.parametrize("options", ["44,34,76", "44/59/9,34,76,1,,1033,false,true"])
def test_libreoffice_reads_times_text_and_numbers(tmp_path, options):
    """76 is UTF-8. The second case has "detect special numbers", which also finds dates."""
    program = need(shutil.which("soffice"), "needs LibreOffice: apt install libreoffice-calc-nogui")
    office, table = (
        f"{{urn:oasis:names:tc:opendocument:xmlns:{n}:1.0}}" for n in ("office", "table")
    )

    def opened(content):
        (file := tmp_path / "counts.csv").write_bytes(content)
        command = [program, f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless"]
        command += [f"--infilter=Text - txt - csv (StarCalc):{options}"]
        subprocess.run([*command, "--convert-to", "fods", "--outdir", tmp_path, file], check=True)
        rows = ElementTree.parse(file.with_suffix(".fods")).iter(f"{table}table-row")
        return [
            [
                cell
                for cell in row
                for _ in range(int(cell.get(f"{table}number-columns-repeated", 1)))
            ]
            for row in rows
        ]

    header, *rows = opened(sheet(PLAIN + CONVERTED, REPEATED_HOUR))
    assert "".join(header[0].itertext()).strip() == "start"
    assert len(rows) == 2 * len(PLAIN + CONVERTED)
    for row in rows:
        kinds = [cell.get(f"{office}value-type") for cell in row]
        assert kinds == ["date"] * 2 + ["string"] * 4 + ["float"] * 3
        assert not any(cell.get(f"{table}formula") for cell in row)
    assert ["".join(row[4].itertext()).strip() for row in rows[: len(PLAIN)]] == PLAIN
    times = [cell.get(f"{office}date-value") for cell in rows[-1][:2]]
    assert times == ["2026-10-25T02:00:00", "2026-10-25T01:00:00"]

    ((number, formula),) = opened(b'"007",=1+1\r\n')  # what happens without the apostrophe
    assert number.get(f"{office}value") == "7"
    assert formula.get(f"{table}formula")
