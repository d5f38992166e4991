from typing import Annotated

from typer import Option

from packer.cli.options import ConfigOption, ReleaseArgument, release_path
from packer.cli.tables import print_table, printable


def publish(
    repo: Annotated[str, Option(metavar="OWNER/NAME", help="The dataset repository; made if need be.")],
    release: ReleaseArgument = None,
    public: Annotated[bool, Option("--public", help="Let anyone read it. Default: private.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Verify, and list what would change.")] = False,
    config: ConfigOption = None,
) -> None:
    """Verify a release, then upload it to the Hugging Face Hub."""
    from packer.hub import publish

    plan = publish(release_path(release, config), repo, public=public, dry_run=dry_run)
    where = f"{plan.url} ({'public' if public else 'private'})"
    if not plan.uploads and not plan.removals:
        print(printable(f"{where} already holds this release."))
        return
    changes = (
        f"{len(plan.uploads):,} files ({sum(plan.uploads.values()) / 1e6:,.1f} MB), "
        f"{plan.unchanged:,} unchanged, {len(plan.removals):,} old shards removed"
    )
    if dry_run:
        uploads = [("upload", name, size) for name, size in plan.uploads.items()]
        removals = [("remove", name, None) for name in plan.removals]
        print_table("Dry run: nothing was sent", ("Action", "File", "Bytes"), [*uploads, *removals])
    print(printable(f"{'Would publish' if dry_run else 'Published'} {where}: {changes}."))
