from datetime import datetime

from maskcount.annotation.formats.spreadsheet import write_spreadsheet


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    row = [" =1+1", "-x", -1.5, None, float("nan"), 'a,"蓝"', datetime(2026, 7, 31, 14, 5)]
    write_spreadsheet(tmp_path / "a.csv", ["@label"], [row])
    expected = "\ufeff'@label\r\n' =1+1,'-x,-1.5,,," + '"a,""蓝""",2026-07-31 14:05:00\r\n'
    assert (tmp_path / "a.csv").read_bytes() == expected.encode()
