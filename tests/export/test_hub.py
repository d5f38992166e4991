"""The real client against a stand-in hub."""

import shutil
from itertools import count
from threading import Thread

import httpx2
import pytest
from huggingface_hub import constants

from packer import DataError, UsageError
from packer.export.hub import HubError, publish
from packer.release.prose import OPENING
from tests.corpora import make_rows, write_jsonl
from tests.export.stand_in_hub import TOKEN, Hub, Repository
from tests.support import run_packer

REPO = "lab/voices"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path, runner):
    """Every client, here or in a child process, talks to the stand-in with a made-up token."""
    runner.workers()  # they outlive this test, and must not inherit the stand-in
    with Hub() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "hf")}
        switches = {
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        }
        for name, value in (settings | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        for name, value in switches.items():
            monkeypatch.setenv(name, str(value))
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        downloads = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        send = httpx2.Client.send

        def send_to_the_stand_in(client, request, **options):
            assert str(request.url).startswith(f"{server.url}/"), request.url
            return send(client, request, **options)

        monkeypatch.setattr(httpx2.Client, "send", send_to_the_stand_in)
        yield server
        server.shutdown()


@pytest.fixture
def rebuild(build, tmp_path):
    rows = make_rows(tmp_path, 8)

    def run(shards=4, caption="A voice.", rows=rows, **settings):
        rows[0]["caption"] = caption
        return build(write_jsonl(tmp_path / "m.jsonl", rows), shards=shards, ratios="1,0,0", **settings).path

    return run


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_a_first_publication_is_private_whole_and_only_the_releases_own(hub, rebuild):
    folder = rebuild()
    own = files_in(folder)
    for name in (".env", "notes.txt", "LICENSES/contract.txt"):
        (folder / name).write_text("mine")
    assert f"{hub.url}/datasets/{REPO} (private)" in run_packer("publish", folder, "--repo", "voices").stdout
    repository = hub.repositories[REPO]
    assert repository.private and repository.commits[1:] == [repository.commits[0] | own]

    hub.requests.clear()
    assert publish(folder, REPO).uploads == {} and hub.requests == ["info", "tree"]


def test_an_update_sends_what_changed_and_removes_old_shards_in_one_commit(hub, rebuild):
    publish(rebuild(), REPO, public=True)
    repository = hub.repositories[REPO]
    theirs = {".gitignore": b"*.tar", "data/extra.tar": b"theirs", "paper.pdf": b"theirs"}
    repository.commits.append(repository.files | theirs)

    hub.requests.clear()
    plan = publish(rebuild(caption="Another voice."), REPO, public=True)
    assert sum(name.endswith(".tar") for name in plan.uploads) == 2
    assert hub.requests.count("store") == 3  # and the index

    folder = rebuild(shards=2)
    assert len(publish(folder, REPO, public=True).removals) == 4
    assert repository.files == repository.commits[0] | theirs | files_in(folder)
    assert len(repository.commits) == 5 and not repository.private


def test_an_interrupted_upload_shows_nothing_and_resumes(hub, rebuild):
    folder, calls = rebuild(), count()
    hub.accepts_object = lambda: next(calls) < 4
    with pytest.raises(HubError, match="Run the command again"):
        publish(folder, REPO)
    assert len(hub.repositories[REPO].commits) == 1 and len(hub.objects) == 4

    hub.accepts_object = lambda: True
    hub.requests.clear()
    publish(folder, REPO)
    assert hub.requests.count("store") == 8 + 1 - 4
    assert files_in(folder).items() <= hub.repositories[REPO].files.items()


def test_a_dry_run_only_reads(hub, rebuild):
    folder = rebuild()
    assert publish(folder, REPO, dry_run=True).uploads.keys() == files_in(folder).keys()
    assert not hub.repositories
    publish(folder, REPO)
    hub.requests.clear()
    printed = run_packer("publish", rebuild(shards=3), "--repo", REPO, "--dry-run").stdout
    assert ["remove", "data/train/train-00003.tar", "-"] in map(str.split, printed.splitlines())
    assert set(hub.requests) == {"info", "tree", "download"}


def test_a_faulty_release_never_reaches_the_hub(hub, rebuild):
    folder = rebuild()
    shutil.copy(folder / "data/train/train-00000.tar", folder / "data/train/train-00001.tar")
    with pytest.raises(DataError, match="train-00001"):
        publish(folder, REPO)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("existing", "public", "message"),
    [
        (Repository(private=False), False, "is public"),
        (Repository(private=True), True, "is private"),
        (Repository(True, [{"data/test/test-00000.tar": b"theirs"}]), False, "does not hold a release"),
    ],
)
def test_an_existing_repository_that_does_not_fit_is_left_alone(hub, rebuild, existing, public, message):
    hub.repositories[REPO] = existing
    with pytest.raises(UsageError, match=message):
        publish(rebuild(), REPO, public=public)
    assert hub.requests == ["info", "tree"]


def test_changes_during_the_upload_stop_the_commit(hub, rebuild):
    folder = rebuild()
    repository = hub.repositories[REPO] = Repository(private=True)
    hub.accepts_object = lambda: repository.commits.append(repository.files) or True
    with pytest.raises(HubError, match="A commit has happened since"):
        publish(folder, REPO)

    hub.objects.clear()
    hub.accepts_object = lambda: (folder / "manifest.json").touch() or True
    with pytest.raises(DataError, match="rebuilt during the upload"):
        publish(folder, REPO)
    assert "README.md" not in repository.files


def test_a_wrong_token_or_name(hub, rebuild, monkeypatch, capsys):
    folder = rebuild()
    with pytest.raises(UsageError, match="OWNER/NAME"):
        publish(folder, "lab/voices/extra")
    monkeypatch.setenv("HF_TOKEN", "another-made-up-token")
    with pytest.raises(UsageError, match="hf auth login"):
        publish(folder, REPO)
    assert publish(folder, "voices", dry_run=True).uploads and "hf auth login" in capsys.readouterr().err
    assert not hub.repositories


def test_a_pilot_or_other_recordings_replace_nothing_unasked(hub, rebuild, tmp_path):
    publish(rebuild(), REPO)
    repository, rows = hub.repositories[REPO], make_rows(tmp_path, 12)
    pilot, other = rebuild(limit=7, out=tmp_path / "pilot"), rebuild(rows=rows[5:], out=tmp_path / "other")
    for folder, message in (
        (pilot, "8 clips, and this pilot lacks 1 "),
        (other, "lacks 5 of them.*'clip-0'"),
    ):
        with pytest.raises(UsageError, match=message):
            publish(folder, REPO)
    assert len(repository.commits) == 2

    publish(rebuild(rows=rows[1:]), REPO)  # one row less and four more is an ordinary update
    run_packer("publish", pilot, "--repo", REPO, "--replace")
    publish(other, REPO)  # a pilot is nobody's work
    assert files_in(other).items() <= repository.files.items()


def edit_on_the_hub(repository, old, new):
    card = repository.files["README.md"].replace(old.encode(), new.encode(), 1)
    repository.commits.append(repository.files | {"README.md": card})
    repository.card_commit = "Update README.md"


def test_text_written_on_the_hub_is_kept_and_can_be_revised(hub, rebuild):
    publish(folder := rebuild(), REPO)
    repository, card = hub.repositories[REPO], folder / "README.md"
    edit_on_the_hub(repository, OPENING, f"{OPENING}\nRecorded in Köln.")
    edit_on_the_hub(repository, "configs:", "extra_gated_prompt: Ask first\nconfigs:")
    publish(rebuild(shards=2), REPO, dry_run=True)
    assert "Köln" not in card.read_text()
    publish(folder, REPO)
    assert repository.files["README.md"] == card.read_bytes()
    assert "Recorded in Köln." in card.read_text() and "extra_gated_prompt: Ask first" in card.read_text()

    card.write_text(card.read_text().replace("Köln", "Bonn"))
    publish(folder, REPO)
    assert b"Bonn" in repository.files["README.md"]
    edit_on_the_hub(repository, "Bonn", "Bonn and Trier")
    with pytest.raises(UsageError, match="was edited on the Hub"):
        publish(folder, REPO)


def test_other_edits_on_the_hub_stop_it(hub, rebuild):
    publish(folder := rebuild(), REPO)
    edit_on_the_hub(hub.repositories[REPO], "## Limits\n", "## Limits\n\nOnly adults were recorded.\n")
    hub.repositories["lab/other"] = Repository(True, [{"README.md": b"# Our plans"}])
    for repo, message in ((REPO, "would lose: in the section 'Limits'"), ("lab/other", "in its text")):
        with pytest.raises(UsageError, match=message):
            publish(folder, repo)
        publish(folder, repo, replace=True)
        assert hub.repositories[repo].files["README.md"] == (folder / "README.md").read_bytes()
