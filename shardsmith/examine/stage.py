"""The examine stage: brings the cache up to date with the sources. Unchanged samples are not read or checked again."""

from collections.abc import Sequence
from typing import NamedTuple

from shardsmith.examine import changes
from shardsmith.examine.cache import Cache, Delta, DeltaFiles, commit, delta_folder, own_deltas, save_table
from shardsmith.examine.check import Estimates
from shardsmith.examine.compaction import copy_rows_in_use, deltas_to_replace
from shardsmith.examine.correcting import check_classes
from shardsmith.examine.groups import CheckSpec
from shardsmith.examine.labels import DeclaredClass, Labels, LabelTotal, settle_labels
from shardsmith.examine.read import ReadSpec
from shardsmith.examine.tables import SCHEMAS
from shardsmith.io.database import temporary_database
from shardsmith.io.scratch import Job, Pages, RunJob, read_result, save_pages
from shardsmith.model.vocabulary import Vocabulary
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest

_ESTIMATED = (
    "key",
    "source",
    "source_sha256",
    "sample_id",
    "corrections_digest",
    "trial_key",
    "suits_trial",
    "is_beyond_limit",
    "is_deep",
    "levels",
    "pixel_range",
)


class Examined(NamedTuple):
    """The result of the examine stage: where in the cache the build's samples are stored."""

    deltas: list[Delta]  # The deltas to keep for this build and later ones, the oldest first.
    settings: str  # The digest of the settings. Only deltas with this digest hold this build's samples.
    stale: Pages  # The groups in `deltas` that are no longer in use, each as its `key` and the index of its `delta`.
    faults: Pages  # The findings that are about no sample.
    labels: Labels
    listed_images: int
    files_opened: int


def examine(spec: BuildSpec, earlier: Sequence[Delta], run: RunJob) -> Examined:
    """Reads and checks what is new or changed in the sources, and stores the results in the cache as new deltas.

    `earlier` are the deltas of other builds. If the stage is retried, it also reuses the deltas that it has committed.
    """
    with temporary_database(spec.query_memory) as database:
        return _Stage(spec, Cache(database), run).examine(earlier)


class _Stage:
    def __init__(self, spec: BuildSpec, cache: Cache, run: RunJob) -> None:
        self.spec, self.cache, self.database, self.run = spec, cache, cache.database, run
        self.first_own, self.settings = 0, ""

    def examine(self, earlier: Sequence[Delta]) -> Examined:
        self.first_own = len(earlier)
        known = self.cache.add([*earlier, *own_deltas(self.spec.work, self.spec.version)])
        self._read(known)
        self.cache.load("groups", ())
        changes.find_groups(self.database, self.first_own)
        labels = self._labels()
        check_classes(self.spec, labels.vocabulary, labels.counts)
        self.settings = self.spec.checking_digest(labels.vocabulary)
        self._check(labels.vocabulary)
        replaced = self._compact()
        return self._result([at for at in range(len(self.cache.deltas)) if at not in replaced], labels)

    def _read(self, known: range) -> None:
        changes.load_listing(self.database, self.spec)
        self.cache.load("files", known)
        self.cache.load("readings", known)
        folder, scratch, stored = *self._next_folders(), DeltaFiles()
        for number, table in enumerate(changes.new_files(self.database, self.spec)):
            stored.absorb(save_table(folder, "files", str(number), table))
            self.database.load("new_files", SCHEMAS["files"], [table])
        if stored.files:
            self.database.run("INSERT INTO cached_files BY NAME FROM new_files; DROP TABLE new_files")
        work = changes.files_to_read(self.database, scratch, self.first_own)
        if work.items:
            self.run(Job("read", ReadSpec(self.spec, work.pages, folder), work.items, work.size))
            stored.absorb(read_result(DeltaFiles, scratch))
        if stored.files:
            self.cache.load("readings", self._commit(folder, stored))
        self.cache.load("entries", range(len(self.cache.deltas)))

    def _labels(self) -> Labels:
        for name in ("labels", "classes"):
            self.cache.load(name, range(len(self.cache.deltas)))
        totals = self.database.rows("""
            SELECT source, label, band, sum(objects), min((score, place)) FILTER (score IS NOT NULL)
            FROM cached_labels JOIN live_readings USING (reading, delta) GROUP BY ALL ORDER BY 1, 2, 3
        """)
        classes = self.database.rows(
            "SELECT DISTINCT source, file, id, name FROM cached_classes JOIN live_readings USING (reading, delta)"
        )
        declared = (DeclaredClass(source, file, int(number), name) for source, file, number, name in classes)
        return settle_labels(list(map(LabelTotal._make, totals)), declared, self.spec)

    def _check(self, vocabulary: Vocabulary) -> None:
        """Runs the check job on the groups whose entries, settings or corrections have changed.

        Which samples `limit` takes, and the pixel range of deep images, are known only once all samples are checked. So
        the job runs again on the groups that were checked with a wrong estimate of either.
        """
        spec, cache, database = self.spec, self.cache, self.database
        cache.load("images", range(len(cache.deltas)))
        self._load_samples([at for at, delta in enumerate(cache.deltas) if delta.settings == self.settings])
        database.run("CREATE TABLE wanted AS FROM groups ANTI JOIN live_groups USING (key)")
        changes.want_corrected(database, spec)
        if database.value("SELECT count(*) FROM wanted"):
            self._check_wanted(vocabulary, Estimates(spec.pixel_ranges, 0 if spec.limit else None))
        while True:
            estimates = changes.settle_estimates(database, spec)
            if not database.value("SELECT count(*) FROM wanted"):
                return
            cache.load("images", [len(cache.deltas) - 1])
            self._check_wanted(vocabulary, estimates)

    def _check_wanted(self, vocabulary: Vocabulary, estimates: Estimates) -> None:
        folder, scratch = self._next_folders()
        work = changes.entries_to_check(self.database, scratch)
        spec = CheckSpec(self.spec, vocabulary, estimates, work.pages, work.buckets, folder)
        self.run(Job("check", spec, work.items, work.size))
        stored = read_result(DeltaFiles, scratch)
        for number, table in enumerate(self.database.batches("FROM wanted")):
            stored.absorb(save_table(folder, "groups", str(number), table))
        self._load_samples(self._commit(folder, stored))

    def _load_samples(self, deltas: Sequence[int]) -> None:
        self.cache.load("groups", deltas)
        self.cache.load("samples", deltas, _ESTIMATED)

    def _compact(self) -> list[int]:
        """Copies the rows in use from stale or surplus deltas into a new one. Returns the replaced deltas' numbers."""
        if replaced := self.first_own and deltas_to_replace(self.cache, self.first_own, self.settings):
            folder, _ = self._next_folders()
            if (stored := copy_rows_in_use(self.cache, replaced, folder)).files:
                self._commit(folder, stored)
        return replaced or []

    def _result(self, kept: list[int], labels: Labels) -> Examined:
        database, folder = self.database, f"{self.spec.scratch}/examined"
        self.cache.load("faults", range(len(self.cache.deltas)))
        columns = ", ".join(manifest.SCHEMAS["findings"].names)
        faults = f"SELECT {columns} FROM cached_faults JOIN live_readings USING (reading, delta) ORDER BY ALL"
        stale = f"""
            SELECT key, list_position({kept}::INT[], delta) - 1 AS delta
            FROM cached_groups ANTI JOIN live_groups USING (key, delta) WHERE delta IN (SELECT unnest({kept}::INT[]))
        """
        return Examined(
            deltas=[self.cache.deltas[at] for at in kept],
            settings=self.settings,
            stale=save_pages(f"{folder}/stale", enumerate(database.batches(stale))),
            faults=save_pages(f"{folder}/faults", enumerate(database.batches(faults))),
            labels=labels,
            listed_images=database.value("SELECT count(image_bytes) FROM entries"),
            files_opened=sum(delta.stored.files_opened for delta in self.cache.deltas[self.first_own :]),
        )

    def _next_folders(self) -> tuple[str, str]:
        """The folder of this build's next delta, and one for the pages of its job."""
        step = len(self.cache.deltas) - self.first_own
        return delta_folder(self.spec.work, self.spec.version, step), f"{self.spec.scratch}/step-{step}"

    def _commit(self, folder: str, stored: DeltaFiles) -> range:
        step = len(self.cache.deltas) - self.first_own
        commit(delta := Delta(folder, self.spec.version, step, self.spec.code_digest, self.settings, stored))
        return self.cache.add([delta])
