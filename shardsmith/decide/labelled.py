"""Which classes each source labels. Where it does not, an object of that class may be in a picture without a label."""

from collections.abc import Collection, Mapping

from shardsmith.errors import ConfigError
from shardsmith.examine.labels import Labels, own_labels
from shardsmith.prepare.spec import BuildSpec
from shardsmith.strings.text import nearest, quoted


def labelled_classes(
    source: str, written: Collection[str], class_ids: Mapping[str, int], labels: Labels, spec: BuildSpec
) -> list[str]:
    """The classes that a source labels, in the order of their ids. `written` are the classes in its records."""
    layout, class_of = spec.sources[source].layout, labels.vocabulary.class_of
    own = own_labels(layout)
    if (named := layout.source.labelled) is not None:
        found = {name: name if name in class_ids else class_of(own.name_of(name) or "") for name in named}
        for name in (name for name, known in found.items() if known and known not in class_ids and class_ids):
            advice = f"Did you mean {quoted(guess)}?" if (guess := nearest(name, class_ids)) else "Check its spelling."
            raise ConfigError(f"`labelled` of source {source} has {quoted(name)}, which is no class. {advice}")
        classes = set(found.values())
    elif len(spec.sources) == 1:
        classes = set(class_ids)
    else:
        declared = [one.name for one in labels.declared if one.source == source]
        declared += [name for table in layout.tables for name in own.table(table.names).values()]
        # That a correction has added one owl does not mean that the source labels owls.
        read = {class_of(own.name_of(one.label) or "") for one in labels.totals if one.source == source}
        classes = {*read.intersection(written), *map(class_of, declared)}
    return sorted(class_ids.keys() & {*classes, spec.rules.task.background}, key=class_ids.__getitem__)
