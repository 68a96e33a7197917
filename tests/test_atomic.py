import pytest

from shotcaller.atomic import remove_drafts, write_whole, written_whole


def test_a_failed_write_keeps_the_earlier_file_and_leaves_no_draft(tmp_path):
    target = tmp_path / "new" / ("long name " * 25)
    write_whole(target, "é")
    with pytest.raises(KeyboardInterrupt), written_whole(target) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in target.parent.iterdir()] == ["é".encode()]


def test_a_folder_replaces_a_folder(tmp_path):
    for name in ("first", "second"):
        with written_whole(tmp_path / "model", durable=True) as draft:
            draft.mkdir()
            (draft / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "second"]


def test_only_the_targets_own_drafts_are_removed(tmp_path):
    for name in (".a[1].draft-x", ".b.draft-x"):
        (tmp_path / name).mkdir()
    remove_drafts(tmp_path, "a[1]")
    assert [path.name for path in tmp_path.iterdir()] == [".b.draft-x"]
