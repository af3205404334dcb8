"""What all the records of a build share: the class ids, the keypoints, and whether there are corners."""

from collections.abc import Set

from shardsmith.decide import poses
from shardsmith.decide.counts import Totals
from shardsmith.errors import ConfigError
from shardsmith.examine.labels import Labels
from shardsmith.model.samples import Pose
from shardsmith.prepare.spec import BuildSpec
from shardsmith.tasks.base import Schema
from shardsmith.versions import classes


def decide_schema(labels: Labels, totals: Totals, spec: BuildSpec) -> tuple[Schema, dict[str, Pose]]:
    """The records' schema, and the pose of each class."""
    task, output = spec.rules.task, spec.rules.output
    if output.keypoints and totals.splits and not totals.keypoints:
        raise ConfigError("output.keypoints is set, but no object has any. Remove it, or name a source that has them.")
    class_ids = _class_ids(labels, {name for _, name, _ in totals.objects if name}, spec)
    keypoints, settled = _keypoints(totals, class_ids, spec)
    oriented = task.has_boxes and totals.turned_boxes > 0 if output.oriented is None else output.oriented
    return Schema(task, class_ids, output.masks, keypoints, output.profile == "ssd", oriented), settled


def _class_ids(labels: Labels, written: Set[str], spec: BuildSpec) -> dict[str, int]:
    """Only a class that is declared or written gets an id, since an id can never be taken back."""
    task, vocabulary = spec.rules.task, labels.vocabulary
    class_ids = classes.extended(labels.ids, sorted(written), task)
    # An id that is reserved since a rollback stays out of the label maps, until its class is written or declared.
    wanted = {*written, *spec.policy.declared, *map(vocabulary.class_of, vocabulary.in_sources)}
    class_ids = {name: at for name, at in class_ids.items() if at not in spec.reserved_ids or name in wanted}
    if (largest := max(class_ids.values(), default=0)) > task.last_class_id:
        raise ConfigError(
            f"{task.name.title()} has at most {task.last_class_id + 1} classes, and the ids here reach {largest:,}. "
            "List fewer in labels.classes, and name the others in labels.rename or labels.ignore."
        )
    return class_ids


def _keypoints(totals: Totals, class_ids: dict[str, int], spec: BuildSpec) -> tuple[int, dict[str, Pose]]:
    """How many keypoints each object has in the records, and what they are for each class."""
    if not (totals.by_source["posed"].total() or spec.rules.output.keypoints):
        return 0, {}
    published = {label: pose for label, pose in spec.known_poses.items() if label in class_ids}
    settled = poses.settled(totals.poses, published)
    count = max([totals.keypoints, *(len(pose.names) for pose in settled.values())])
    if count > spec.rules.limits.keypoints_per_object:
        raise ConfigError(
            f"The keypoints have {count:,} different names, which passes limits.keypoints_per_object. Give the same "
            "point the same name on every object, or set `output.keypoints: false`."
        )
    return count, settled
