"""Export's promises about files: nothing is overwritten, and nothing is left half-written."""

import shutil
from pathlib import Path

import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.export.new_folder import fill_folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "blob").write_bytes(b"weights")
    (tmp_path / "link").symlink_to(tmp_path / "blob")  # as in the Hub's cache
    return {"README.md": "é\n", "model.safetensors": tmp_path / "link", "config.json": "{}"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_files_are_copies_and_the_same_export_again_is_no_error(folder, files):
    fill_folder(folder, files)
    (folder / "result.json").write_text("{}")
    fill_folder(folder, files, beside=["result.json"])
    assert contents(folder) == {
        "README.md": "é\n".encode(),
        "model.safetensors": b"weights",
        "config.json": b"{}",
        "result.json": b"{}",
    }
    assert not (folder / "model.safetensors").is_symlink()


@pytest.mark.parametrize("name", ["README.md", "notes.txt", "result.json", ".unfinished-export"])
def test_a_folder_with_another_file_is_refused(folder, files, name):
    (folder / name).write_text("mine")
    with pytest.raises(ShotcallerError, match=f"already holds {name}"):
        fill_folder(folder, files, beside=["result.json"])
    assert contents(folder) == {name: b"mine"}


@pytest.mark.parametrize("name", ["README.md", "model.safetensors"])
def test_an_export_that_was_edited_is_kept(folder, files, name):
    fill_folder(folder, files)
    (folder / name).write_text("changed")
    with pytest.raises(ShotcallerError, match="nothing is overwritten"):
        fill_folder(folder, files)
    assert (folder / name).read_text() == "changed"


def test_a_full_disk_leaves_nothing(folder, files, monkeypatch):
    def copy(_, target):
        target.write_bytes(b"wei")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy)
    with pytest.raises(ShotcallerError, match=r"nothing was exported.*No space left"):
        fill_folder(folder, files)
    assert contents(folder) == {}


def test_ctrl_c_while_the_files_appear_leaves_nothing(folder, files, monkeypatch):
    rename, before_config = Path.rename, []

    def interrupted(source, target):
        if target.name == "config.json":
            before_config.extend(path.name for path in folder.glob("[!.]*"))
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fill_folder(folder, files)
    assert sorted(before_config) == ["README.md", "model.safetensors"]
    assert contents(folder) == {}
