from pathlib import Path

from scripts.keras_tables import tables


def test_the_manual_lists_what_the_reader_reads():
    manual = (Path(__file__).parents[3] / "docs" / "models.md").read_text("utf-8")
    assert tables() in manual, "paste in the output of python scripts/keras_tables.py"
