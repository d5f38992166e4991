"""Publishing to the Hugging Face Hub.

The large files are sent first, into storage that is addressed by content and that no reader sees. One commit
then changes every file together. So the card never names a missing shard, and a second try sends only what
the first did not.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HFValidationError, LocalTokenNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import disable_progress_bars, validate_repo_id  # type: ignore[attr-defined]
from huggingface_hub.utils.sha import git_hash

from packer.audit import verify
from packer.core.errors import DataError, PackerError, UsageError
from packer.core.files import atomic_write, file_stamp, scratch_folder, sha256_file
from packer.core.package import ASSETS
from packer.core.processes import batched
from packer.core.progress import note, progress
from packer.release import format as fmt
from packer.release.losses import check_clips_survive, check_edits_survive
from packer.release.prose import Edits, card_bytes, edits_in, read_card, with_edits
from packer.release.reader import Release, read_manifest

_SHOWN_FAULTS = 10
_FILES_AT_ONCE, _BYTES_AT_ONCE = 32, 2 << 30  # an interruption loses at most one such group
_OUR_COMMIT = re.compile(r"Publish [0-9,]+ clips")
_IGNORE_NOTHING = "#"  # as .gitignore: the repository's own could drop shards from the commit


class HubError(PackerError):
    """The Hub could not be reached, or failed."""


class Plan(NamedTuple):
    url: str
    uploads: dict[str, int]  # path to bytes
    removals: list[str]
    unchanged: int


class _Remote(NamedTuple):
    commit: str | None
    private: bool
    files: dict[str, RepoFile]


def publish(
    path: str | os.PathLike[str],
    repo: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    replace: bool = False,
) -> Plan:
    """The token and the endpoint are those of `huggingface_hub`: `hf auth login`, HF_TOKEN, HF_ENDPOINT."""
    folder, api = Path(path), HfApi(library_name="packer")
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UsageError(f"--repo takes OWNER/NAME. {error}") from error
    verified = file_stamp(folder / fmt.MANIFEST)
    manifest = read_manifest(folder)
    _verify(folder)
    if public and not manifest.license:
        note("Note: The release states no licence, so nobody may use it. `packer build --license` sets one.")

    try:
        with _hub_errors(repo):
            repo = repo if "/" in repo else f"{api.whoami()['name']}/{repo}"
            remote = _look_up(api, repo)
    except PackerError as error:
        if not dry_run:
            raise
        note(f"Note: Planning as for a new repository. {error}")
        remote = None
    plan = _plan(folder, manifest, remote.files if remote else {}, f"{api.endpoint}/datasets/{repo}")
    if remote:
        _check_remote(remote, repo, public, plan)
        if not replace:
            _keep_remote_work(api, repo, remote, folder, plan, dry_run)
            plan = _plan(folder, manifest, remote.files, plan.url)  # the card may have gained text
    if dry_run or not (plan.uploads or plan.removals):
        return plan

    with _hub_errors(repo):
        if remote is None:
            api.create_repo(repo, repo_type="dataset", private=not public)
        additions = _send(api, repo, folder, plan.uploads)
    if file_stamp(folder / fmt.MANIFEST) != verified:
        raise DataError(f"{folder} was rebuilt during the upload, so nothing was committed. Publish again.")
    with _hub_errors(repo):
        api.create_commit(
            repo,
            [*additions, *map(CommitOperationDelete, plan.removals)],
            commit_message=f"Publish {manifest.totals.clips:,} clips",
            repo_type="dataset",
            parent_commit=remote.commit if remote else None,  # fails if someone else has committed since
        )
    return plan


def _verify(folder: Path) -> None:
    result = verify(folder)
    if not result.ok:
        faults = "".join(f"\n  {fault.check}: {fault.message}" for fault in result.errors[:_SHOWN_FAULTS])
        raise DataError(f"{folder} fails `packer verify`, so nothing was uploaded:{faults}")


def _look_up(api: HfApi, repo: str) -> _Remote | None:
    try:
        info = api.dataset_info(repo)
    except RepositoryNotFoundError:
        return None
    entries = api.list_repo_tree(repo, recursive=True, repo_type="dataset")
    return _Remote(info.sha, bool(info.private), {e.path: e for e in entries if isinstance(e, RepoFile)})


def _plan(folder: Path, manifest: fmt.Manifest, remote: dict[str, RepoFile], url: str) -> Plan:
    """Only what packer wrote is uploaded, and only shards are removed."""
    notices = (f"{fmt.LICENSES}/{notice.name}" for notice in sorted((ASSETS / fmt.LICENSES).iterdir()))
    digests: dict[str, str | None] = {shard.path: shard.sha256 for shard in manifest.shards}
    digests |= {str(name): file.sha256 for name, file in manifest.files.items()}
    digests |= {
        name: None for name in (fmt.MANIFEST, fmt.CARD, fmt.RUN, *notices) if (folder / name).is_file()
    }
    uploads = {
        name: (folder / name).stat().st_size
        for name, sha256 in digests.items()
        if name not in remote or not _same(folder / name, sha256, remote[name])
    }
    removals = sorted(name for name in remote.keys() - digests.keys() if re.match(fmt.SHARD_PATTERN, name))
    return Plan(url, uploads, removals, len(digests) - len(uploads))


def _same(path: Path, sha256: str | None, remote: RepoFile) -> bool:
    if remote.lfs:
        return remote.lfs.sha256 == (sha256 or sha256_file(path))
    return remote.size == path.stat().st_size and remote.blob_id == git_hash(path.read_bytes())


def _check_remote(remote: _Remote, repo: str, public: bool, plan: Plan) -> None:
    """A repository's visibility is never changed: that would also expose, or hide, all of its history."""
    if not remote.private and not public:
        raise UsageError(f"{repo} exists and is public. Pass --public to publish there, or name a new one.")
    if remote.private and public:
        raise UsageError(
            f"{repo} exists and is private, and making it public would expose all its earlier versions too. "
            f"Do that at {plan.url}/settings, or name a new repository, or leave out --public."
        )
    # A repository made on the website may have a stub of a card.
    touched = sorted((plan.uploads.keys() & remote.files.keys()) - {fmt.CARD}) + plan.removals
    if touched and not {fmt.MANIFEST, fmt.LOCK} <= remote.files.keys():
        raise UsageError(
            f"{repo} does not hold a release, and publishing would replace its {touched[0]}. "
            "Name a new repository."
        )


def _keep_remote_work(
    api: HfApi, repo: str, remote: _Remote, folder: Path, plan: Plan, dry_run: bool
) -> None:
    """Refuses to lose the repository's clips, or edits to its card."""
    if not (changing := plan.uploads.keys() & remote.files.keys() & {fmt.INDEX, fmt.CARD}):
        return
    where: dict[str, Any] = {"repo_type": "dataset", "revision": remote.commit}
    with scratch_folder() as scratch:
        with _hub_errors(repo), disable_progress_bars():
            for name in changing | (remote.files.keys() & {fmt.MANIFEST}):
                api.hf_hub_download(repo, name, local_dir=scratch, **where)
        earlier = read_manifest(Path(scratch)) if fmt.MANIFEST in remote.files else None
        if earlier and not earlier.pilot and fmt.INDEX in changing:
            release = Release(folder)
            audio = release.index(["audio_sha256"])[0]
            listed = (rejection.id for rejection in release.rejections if rejection.check != "input")
            check_clips_survive(repo, Path(scratch, fmt.INDEX), audio, listed, release.manifest.pilot)
        published = edits_in(read_card(Path(scratch, fmt.CARD)))
    if not published:
        return

    with _hub_errors(repo):
        commit = api.get_paths_info(repo, fmt.CARD, expand=True, **where)[0].last_commit
    if commit and _OUR_COMMIT.fullmatch(commit.title):  # so nobody has edited the card on the Hub
        local = edits_in(read_card(folder / fmt.CARD))
        if all(now or not before for now, before in zip(local, published, strict=True)):
            return  # the owner has revised each kind of edit that they published
        if earlier and earlier.format_version == 1:  # whose cards cannot show whether they were edited
            kept_at = f"{plan.url}/blob/{remote.commit}/{fmt.CARD}"
            note(f"Note: If you wrote in the earlier card, that text stays at {kept_at}.")
            return
    _take_edits(published, repo, folder / fmt.CARD, dry_run)


def _take_edits(published: Edits, repo: str, path: Path, dry_run: bool) -> None:
    """Copies the owner's text from the repository's card into the local one, unless the two disagree."""
    check_edits_survive(f"The card of {repo}", published)
    card = read_card(path)
    merged = with_edits(card, published._replace(text=edits_in(card).text or published.text))
    kept = edits_in(merged)
    if published.text not in kept.text or not published.fields.items() <= kept.fields.items():
        raise UsageError(
            f"The card of {repo} was edited on the Hub, and {path} has other text in that place. Nothing was "
            "changed. Copy what you want to keep into that file, and pass --replace."
        )
    if merged != card and not dry_run:
        with atomic_write(path) as file:
            file.write(card_bytes(merged))
        note(f"Note: Your text in the card of {repo} was copied into {path}.")


def _send(api: HfApi, repo: str, folder: Path, sizes: dict[str, int]) -> list[CommitOperationAdd]:
    additions = [CommitOperationAdd(name, folder / name) for name in sizes]
    with disable_progress_bars(), progress("Uploading", sum(sizes.values()) // 10**6, "MB") as advance:
        for group in batched(additions, _FILES_AT_ONCE, lambda file: file.upload_info.size, _BYTES_AT_ONCE):
            api.preupload_lfs_files(repo, group, repo_type="dataset", gitignore_content=_IGNORE_NOTHING)
            advance(sum(file.upload_info.size for file in group) // 10**6)
    return additions


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client raises its own, its HTTP library's and built-in errors
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403) or isinstance(error, LocalTokenNotFoundError):
            raise UsageError(
                f"The Hub refused access to {repo}. Run `hf auth login`, or set HF_TOKEN, with a token that "
                "may write there."
            ) from error
        cause = " ".join(f"{error} {error.__cause__ or ''}".split())
        raise HubError(
            f"Publishing to {repo} failed: {cause}\nRun the command again: what was sent is not sent twice."
        ) from error
