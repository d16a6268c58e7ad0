"""The layout of written convention files."""

from replay.conventions.presets import load_convention
from replay.conventions.schema import Convention
from replay.conventions.writing import write_pinned_convention


def written(tmp_path, comments=None, **settings):
    convention, file = Convention(version=1, **settings), tmp_path / "convention.toml"
    write_pinned_convention(convention, file, comments or {}, [])
    assert load_convention(file) == convention
    return file.read_text(encoding="utf-8")


def test_names_with_control_characters_and_quotes_read_back(tmp_path):
    name = 'a\x1b[0m\n"é".b'
    text = written(tmp_path, {"columns": name}, columns={"cameras": {name: name}})
    assert "\x1b" not in text


def test_a_nested_table_stays_on_one_line_under_its_comment(tmp_path):
    text = written(tmp_path, {"columns": "Why."}, columns={"cameras": {"top": "a", "side": "b"}})
    assert text.endswith('\n# Why.\n[columns]\ncameras = {top = "a", side = "b"}\n')


def test_only_a_long_list_gets_a_line_for_each_item(tmp_path):
    text = written(tmp_path, columns={"images": ["a", "b"], "action_parts": ["c" * 50, "d" * 50]})
    assert 'images = ["a", "b"]\n' in text
    assert f'action_parts = [\n    "{"c" * 50}",\n    "{"d" * 50}",\n]\n' in text
