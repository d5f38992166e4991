import time

from packer.core import progress


def test_progress_shows_while_nothing_finishes_and_then_gives_the_rate(capsys, monkeypatch):
    def wait_for(text):
        assert any(text in capsys.readouterr().err or time.sleep(0.01) for _ in range(3000))

    monkeypatch.setattr(progress, "_LOG_EVERY_S", 0.01)
    with progress.progress("Encoding", 4) as advance:
        wait_for("Encoding: 0/4 clips")
        advance(1)
        advance(1)
        wait_for(" left")
