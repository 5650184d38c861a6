"""The input files of `strictserve extract`."""

from strictserve.cli.batch.inputs import read_inputs


def test_records_are_sent_whole_unless_some_have_a_text(tmp_path):
    (tmp_path / "in").write_text('{"pet": "cat"}\n')
    assert [line.text for line in read_inputs(tmp_path / "in", None)] == ['{"pet": "cat"}']
    assert [line.text for line in read_inputs(tmp_path / "in", "pet")] == ["cat"]
