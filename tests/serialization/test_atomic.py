import errno
import os

import pytest

from subjmap.cli import main
from subjmap.serialization.atomic import atomic_write, check_writable


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_check_writable_changes_nothing(tmp_path):
    (tmp_path / "old").write_bytes(b"content")
    check_writable("old")
    check_writable("new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"content"}


def test_failed_write_names_path_and_keeps_old_file(tmp_path):
    (tmp_path / "old").write_bytes(b"content")
    with pytest.raises(OSError, match="cannot write old: No space") as caught, atomic_write("old"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"content"}


def test_error_of_another_file_is_unchanged():
    with pytest.raises(FileNotFoundError, match="'absent'"), atomic_write("new"):
        os.stat("absent")


@pytest.mark.parametrize(
    "output", ["absent/out", "file/out", "directory", "x" * 300, "locked/out", "read-only"]
)
@pytest.mark.parametrize(
    "command", ["collect Unknown-v0 -o", "fit absent.npz -o", "fit absent.npz --report", "demo -o"]
)
def test_command_rejects_unwritable_output_before_reading_input(tmp_path, capsys, command, output):
    if output in ("locked/out", "read-only") and os.geteuid() == 0:
        pytest.skip("root ignores file permissions")
    (tmp_path / "file").touch()
    (tmp_path / "read-only").touch(0o444)
    (tmp_path / "directory").mkdir()
    (tmp_path / "locked").mkdir(0o555)
    assert main([*command.split(), output]) == 2
    message = capsys.readouterr().err
    assert f"cannot write {output}:" in message
    assert ".tmp" not in message
