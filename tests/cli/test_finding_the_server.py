import shutil

import pytest

from stepwell import StepwellError
from stepwell.config.options import Options
from stepwell.runtime import discovery, server_files


def test_a_server_file_that_no_process_holds_leads_nowhere(server, alone):
    (server_file,) = server.db.parent.glob("*.server")
    assert [each.url for each in server_files.find(server.db)] == [server.url]
    (alone.folder / ".stepwell").mkdir()
    shutil.copy(server_file, alone.folder / ".stepwell")
    assert b"store.not_found" in alone("threads", status=1).stderr


def test_a_server_file_is_for_one_database_and_clears_up(tmp_path):
    (tmp_path / "a.db.0.server").write_text("left by a crash")
    with server_files.announce(tmp_path / "a.db", "http://0.0.0.0:1"):
        assert [each.url for each in server_files.find(tmp_path / "a.db")] == ["http://127.0.0.1:1"]
        assert server_files.find(tmp_path / "a") == []
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_sent_once_another_server_has_the_address(server, tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "RETRIES", 0)
    monkeypatch.setenv("STEPWELL_TOKEN", server.env["STEPWELL_TOKEN"])
    options = Options(tmp_path)
    server_file = server_files.announce(options.database, server.url)
    server_file.__enter__()
    with discovery.connect(None, options, "read") as connection:
        assert connection.client.file_tools()
        server_file.__exit__(None, None, None)
        with pytest.raises(StepwellError, match="server has stopped"):
            connection.client.file_tools()


def test_a_socket_that_cannot_be_seen_from_here_is_passed_over(tmp_path):
    with server_files.announce(
        tmp_path / "a.db", "http://localhost", str(tmp_path / "elsewhere/api")
    ):
        assert server_files.find(tmp_path / "a.db") == []
