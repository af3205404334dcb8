"""Stops a build if a broken link may be a folder of the dataset, since there is no way to know what it held."""

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError, DataError, ShardsmithError
from shardsmith.formats.layout import Layout
from shardsmith.model.samples import File
from shardsmith.sources.tree import Tree
from shardsmith.strings import names


def check_folders(tree: Tree, layout: Layout) -> None:
    """Raises ConfigError for a broken link that lies among the layout's folders, or whose path suggests data."""
    if not (links := [link for link in _broken_links(tree) if names.may_be_folder(link.path)]):
        return
    examples = (file for folder in tree.folders.values() for files in folder.examples.values() for file in files)
    used = {names.folder_of(file.path) for file in examples if layout.role(file.path)}
    above = {parent for folder in used for parent in names.lineage(folder)}
    for link in links:
        folder = names.folder_of(link.path)
        is_inside = not (used - {""}).isdisjoint(names.lineage(folder)) or layout.role(f"{link.path}/a.jpg")
        is_named_so = names.split_of_folder(link.path) or any(map(names.image_folder_rank, names.lineage(link.path)))
        if folder in above or is_inside or is_named_so:
            raise _may_be_folder(link, layout.source)


def blamed(error: ShardsmithError, tree: Tree, source: Source) -> ShardsmithError:
    """The error for a source in which no dataset was found, with any broken link that may be the cause."""
    links = _broken_links(tree)
    if folder := next((link for link in links if names.may_be_folder(link.path)), None):
        return _may_be_folder(folder, source)
    if not links or links[0].link_fault in str(error):
        return error
    return (DataError if isinstance(error, DataError) else ConfigError)(
        f"{error} The cause may be that {links[0].path} {links[0].link_fault}."
    )


def _broken_links(tree: Tree) -> list[File]:
    links = (link for folder in tree.folders.values() for link in folder.broken_links.values())
    return sorted(links, key=lambda link: link.path)


def _may_be_folder(link: File, source: Source) -> ConfigError:
    return ConfigError(
        f"{source.path}: {link.path} {link.link_fault}, and may be a folder of the dataset. Mount or restore its "
        "target. To build without it, remove the link or name it in `exclude`."
    )
