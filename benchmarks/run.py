"""The benchmark: `make bench PHOTOS=FOLDER`. It needs 20 GB of disk, and Go for the GCS emulator."""

import argparse
import compileall
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import workloads
from measure import Contender, Result, run_rounds

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/support"))

import parts  # noqa: E402

COMMAND = Path(sys.executable).with_name("shardsmith")
STREAMING_PEERS = ("litdata==0.2.78", "webdataset==1.0.2", "torch==2.16.0")


class Bench:
    def __init__(self, photos: Path, work: Path, rounds: int, scale: float) -> None:
        self.photos, self.work, self.rounds, self.scale = photos, work, rounds, scale
        self.out = work / "out"

    def photographs(self) -> None:
        count = self.count(50_000)
        source = workloads.photographs(self.photos, self.work, range(count))
        more = workloads.photographs(self.photos, self.work, range(count, count + count // 100))
        extra = [file.relative_to(more) for file in more.glob("*/*.*")]

        def restore() -> None:
            for file in extra:
                (source / file).unlink(missing_ok=True)
            workloads.write_lists(source, range(count))
            self.fresh(source)

        def grow() -> None:
            for file in extra:
                shutil.copy(more / file, source / file)
            workloads.write_lists(source, range(count + count // 100))

        def edit() -> None:
            for file in sorted((source / "Annotations").iterdir())[::100]:
                text = file.read_text()
                was, now = ("<difficult>0", "<difficult>1")[:: 1 if "<difficult>0" in text else -1]
                file.write_text(text.replace(was, now))

        def note_new_bytes() -> None:
            files = [file.stat() for file in max((self.out / "versions").iterdir()).rglob("*")]
            shares.append(sum(one.st_size for one in files if one.st_nlink == 1) / sum(one.st_size for one in files))
            edit()

        build, shares = self.build("cold", source), []
        found = run_rounds(
            [
                Contender("floor", [sys.executable, HERE / "floor.py", source, self.out], restore),
                Contender("bound", [sys.executable, HERE / "bound.py", source, self.out], lambda: self.fresh(source)),
                build,
                Contender("nothing changed", build.command, expected="Unchanged"),
                Contender("1% added", build.command, grow, f"{count // 100:,} added"),
                Contender("1% edited", build.command, note_new_bytes, " changed"),
            ],
            self.rounds,
        )
        floor, cold = found["floor"].seconds, found["cold"].seconds
        verdict("cold against the bound", cold / found["bound"].seconds, 1.15)
        verdict("nothing changed against the floor", found["nothing changed"].seconds / floor, 0.08)
        verdict("1% added against the floor", found["1% added"].seconds / floor, 0.35)
        verdict("its new bytes, in percent", 100 * statistics.median(shares), 5)
        verdict("1% edited against the floor", found["1% edited"].seconds / floor, 0.7)

    def adding(self) -> None:
        """The same 500 images are added to a dataset, and to one with ten times as many."""
        few, many = (self._seconds_to_add(self.count(count)) for count in (20_000, 200_000))
        verdict("time with ten times the images", many / few, 4)

    def _seconds_to_add(self, count: int) -> float:
        source, added = workloads.small(self.photos, self.work, range(count)), range(10**6, 10**6 + 500)
        more = workloads.small(self.photos, self.work, added)
        extra = [file.relative_to(more) for file in more.glob("*/*.*")]

        def grow() -> None:
            for file in extra:
                shutil.copy(more / file, source / file)
            workloads.write_lists(source, [*range(count), *added])

        def restore() -> None:
            for file in extra:
                (source / file).unlink(missing_ok=True)
            workloads.write_lists(source, range(count))

        restore()
        run_rounds([build := self.build(f"{count:,}", source, "--force")], 1)
        grown = Contender("500 added", build.command, grow, "500 added")
        shrunk = Contender("500 removed", build.command, restore, "500 removed")
        return run_rounds([grown, shrunk], self.rounds)[grown.name].seconds

    def deciding(self) -> None:
        source, count = workloads.small(self.photos, self.work, range(1000)), self.count(10_000_000)
        command = [sys.executable, HERE / "deciding.py", source, self.out, count]
        deciding = Contender(f"{count:,} samples", command, lambda: self.fresh(source), times_itself=True)
        verdict("memory, in GB", run_rounds([deciding], 1)[deciding.name].memory, 4)

    def segmentation(self) -> None:
        numbers, kinds = range(self.count(50_000)), {"boxes": workloads.photographs, "masks": workloads.masked}
        builds = [self.build(name, make(self.photos, self.work, numbers)) for name, make in kinds.items()]
        boxes, masks = run_rounds(builds, self.rounds).values()
        verdict("masks against boxes", masks.seconds / boxes.seconds, 1.4)

    def exporting(self) -> None:
        source, to = workloads.photographs(self.photos, self.work, range(self.count(50_000))), self.work / "export"
        run_rounds([self.build("the version", source)], 1)

        def prepare(folder: Path) -> None:
            shutil.rmtree(to, ignore_errors=True)
            _warm(folder)

        contenders = [Contender("floor", [sys.executable, HERE / "floor.py", source, to], lambda: prepare(source))]
        for kind in ("coco", "yolo"):
            command = [COMMAND, "export", self.out, "--format", kind, "--to", to]
            contenders.append(Contender(kind, command, lambda: prepare(self.out), "Exported"))
        found = run_rounds(contenders, self.rounds)
        shutil.rmtree(to)
        for kind in ("coco", "yolo"):
            verdict(f"{kind} against the floor", found[kind].seconds / found["floor"].seconds, 1)

    def tiny(self) -> None:
        for kind, make, most in (("folders", workloads.tiny_files, 1.2), ("cifar", workloads.tiny_batches, 0.7)):
            source = make(self.photos, self.work, range(self.count(60_000)))
            found = run_rounds([self.tfds(kind, source), self.build(kind, source)], self.rounds)
            verdict(f"{kind} against TFDS", found[kind].seconds / found["TFDS"].seconds, most)

    def coco(self) -> None:
        source = workloads.crowded(self.photos, self.work, range(self.count(42_000)))
        checking = Contender("check", [COMMAND, "check", source], lambda: _warm(source), "passed")
        verdict("memory, in GB", run_rounds([checking], self.rounds)["check"].memory, 1.5)

    def listing(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.work) as buckets, ExitStack() as running:
            os.makedirs(f"{buckets}/raw/images")
            for number in range(count := self.count(2_000)):
                Path(buckets, f"raw/images/{number:07}.jpg").touch()
            variables = self.emulate(running, buckets, delay=0.3)
            contenders = [
                Contender(
                    how, [sys.executable, HERE / "listing.py", how, count], environment=variables, times_itself=True
                )
                for how in ("in-sequence", "in-parallel")
            ]
            one_by_one, at_once = run_rounds(contenders, self.rounds).values()
        verdict("gain", one_by_one.seconds / at_once.seconds, least=1.5)

    def scaling(self) -> None:
        few, many = self._ten_times(workloads.small)
        verdict("time for ten times the images", many.seconds / few.seconds, 11)
        verdict("memory, in GB", many.memory, 3)
        verdict("growth of the flow's process", many.own_memory / few.own_memory, 1.1)

    def alike(self) -> None:
        few, many = self._ten_times(workloads.alike)
        verdict("time for ten times the images", many.seconds / few.seconds, 11)

    def _ten_times(self, make: Callable[[Path, Path, range], Path]) -> Iterable[Result]:
        """Their own splits part relatives, so that gate is waived."""
        sources = {count: make(self.photos, self.work, range(count)) for count in map(self.count, (20_000, 200_000))}
        builds = [self.build(f"{count:,}", source, "--allow", "max_related") for count, source in sources.items()]
        return run_rounds(builds, self.rounds).values()

    def latency(self) -> None:
        # The emulator searches all its objects for each request. With more, it would hide the delay behind its own.
        source, variables = workloads.photographs(self.photos, self.work, range(self.count(2_000))), {}
        with ExitStack() as running, tempfile.TemporaryDirectory(dir=self.work) as buckets:
            shutil.copytree(source, f"{buckets}/raw/voc", copy_function=os.link)
            os.mkdir(f"{buckets}/out")

            def start(delay: float) -> None:
                running.close()
                variables.update(self.emulate(running, buckets, delay))

            command = [COMMAND, "build", "gs://raw/voc", "--out", "gs://out/voc", "--no-prefect"]
            quick, slow = run_rounds(
                [
                    Contender("no delay", command, lambda: start(0), "Published", variables),
                    Contender("30 ms a request", command, lambda: start(0.03), "Published", variables),
                ],
                self.rounds,
            ).values()
        verdict("30 ms against no delay", slow.seconds / quick.seconds, 1.5)

    def loading(self) -> None:
        run_rounds(
            [self.build("the version", workloads.photographs(self.photos, self.work, range(self.count(10_000))))], 1
        )
        command = [sys.executable, HERE / "loading.py"]
        loaders = [Contender(whose, [*command, whose, self.out], times_itself=True) for whose in ("by-hand", "ours")]
        by_hand, ours = run_rounds(loaders, self.rounds).values()
        verdict("rate against the hand-written", by_hand.seconds / ours.seconds, least=0.9)

    def mixing(self) -> None:
        count = self.count(10_000)
        source, appended = workloads.photographs(self.photos, self.work, range(count)), count * 9 // 10
        held_back = self.work / "held-back.txt"
        held_back.write_text("".join(f"JPEGImages/{number:07}.jpg\n" for number in range(appended, count)))
        run_rounds([self.build("nine tenths", source, "--set", f"exclude={held_back}")], 1)
        run_rounds([self.build("the rest", source)._replace(prepare=lambda: None)], 1)
        groups = json.loads(subprocess.check_output([COMMAND, "info", self.out, "--json"]))["shard_groups"]
        print(f"  groups of shards: {groups['train']}", flush=True)
        subprocess.run([sys.executable, HERE / "mixing.py", self.out, str(appended)], check=True)

    def streaming(self) -> None:
        source, found = workloads.photographs(self.photos, self.work, range(self.count(10_000))), defaultdict(list)
        command, variables = [sys.executable, HERE / "streaming.py"], os.environ | _with_torch_and_peers()
        run_rounds([self.build("the version", source)], 1)
        with ExitStack() as running, tempfile.TemporaryDirectory(dir=self.work) as buckets:
            shutil.copytree(self.out, f"{buckets}/data/shardsmith", ignore=shutil.ignore_patterns("cache"))
            subprocess.run([*command, "pack", f"{buckets}/data"], env=variables, check=True, capture_output=True)
            variables |= self.emulate(running, buckets, 0.03)
            places = {"disk": f"{buckets}/data", "bucket": "gs://data"}
            for _, place, name in itertools.product(
                range(self.rounds), places, ("litdata", "webdataset", "shardsmith")
            ):
                with tempfile.TemporaryDirectory(dir=self.work) as cache:
                    said = subprocess.check_output([*command, name, places[place], cache], env=variables)
                found[place, name].append(json.loads(said.splitlines()[-1]))
        for (place, name), runs in found.items():
            figures = ", ".join(f"{key} {statistics.median(run[key] for run in runs):.1f}" for key in runs[0])
            print(f"  {place:<8}{name:<12}{figures}")

    def loader_memory(self) -> None:
        few, many = (self._epoch_from_a_bucket(self.count(count)) for count in (5_000, 50_000))
        verdict("memory with ten times the images", many.memory / few.memory, 1.25)

    def _epoch_from_a_bucket(self, count: int) -> Result:
        run_rounds([self.build("the version", workloads.photographs(self.photos, self.work, range(count)))], 1)
        with ExitStack() as running, tempfile.TemporaryDirectory(dir=self.work) as folder:
            shutil.copytree(self.out, f"{folder}/buckets/data/shardsmith", copy_function=os.link)
            variables = {"PYTHONPATH": parts.torch()} | self.emulate(running, f"{folder}/buckets", 0.03)
            command = [sys.executable, HERE / "loader_memory.py", "gs://data/shardsmith", f"{folder}/cache"]
            [result] = run_rounds([Contender(f"an epoch of {count:,}", command, environment=variables)], 1).values()
        return result

    def browsing(self) -> None:
        run_rounds([self.build("the version", workloads.photographs(self.photos, self.work, range(1000)))], 1)
        [version], count = (self.out / "versions").iterdir(), str(self.count(1_000_000))
        command = [sys.executable, HERE / "browsing.py", version, self.work / f"manifest-{count}", count]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(self.rounds)]
        found = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        print(f"  filters are ready after {found['filters ready']:.1f} s")
        verdict("seconds to the first page", found["first page"], 3)
        verdict("seconds for the slowest filter", found["slowest filter"], 0.5)
        verdict("seconds for a filter on fields", found["filter on fields"], 1)
        verdict("memory, in GB", found["memory"], 1)

    def starting(self) -> None:
        source = workloads.photographs(self.photos, self.work, range(100))
        plain = self.build("100 photographs", source)
        tracked = plain._replace(
            name="the same, with Prefect",
            command=plain.command[:-1],
            environment={"PREFECT_HOME": f"{self.work}/prefect"},
        )
        without, with_prefect = run_rounds([plain, tracked], self.rounds).values()
        verdict("through Prefect against without it", with_prefect.seconds / without.seconds, 1.6)
        light = [
            Contender(words[0], [COMMAND, *words]) for words in (["--help"], ["info", self.out], ["path", self.out])
        ]
        imports = Contender("the imports", [sys.executable, "-c", "import typer, pydantic, fsspec, pyarrow"])
        found = run_rounds([imports, *light], self.rounds * 3)
        for one in light:
            verdict(f"{one.name} against the imports", found[one.name].seconds / found[imports.name].seconds, 1.5)

    def count(self, usual: int) -> int:
        return round(usual * self.scale)

    def fresh(self, source: Path) -> None:
        """No output, and the source in the page cache."""
        shutil.rmtree(self.out, ignore_errors=True)
        _warm(source)

    def emulate(self, running: ExitStack, buckets: str, delay: float) -> dict[str, str]:
        """Starts a GCS emulator behind a slow link, and returns the variable that leads there."""
        link, store = parts.free_port(), parts.free_port()
        address = f"http://127.0.0.1:{link}"
        flags = f"-scheme http -host 127.0.0.1 -port {store} -backend memory -log-level error -external-url {address}"
        server = [parts.fake_gcs_server(), *flags.split(), "-data", buckets]
        running.enter_context(parts.running(server, store, self.work / "store.log"))
        slow = [sys.executable, HERE / "slow_link.py", link, store, delay]
        running.enter_context(parts.running(slow, link, self.work / "link.log"))
        return {"STORAGE_EMULATOR_HOST": address}

    def build(self, name: str, source: Path, *options: str) -> Contender:
        command = [COMMAND, "build", source, "--out", self.out, "--no-prefect", *options]
        return Contender(name, command, lambda: self.fresh(source), "Published")

    def tfds(self, kind: str, source: Path) -> Contender:
        command = [sys.executable, HERE / "with_tfds.py", kind, source, self.out]
        return Contender("TFDS", command, lambda: self.fresh(source), environment={"PYTHONPATH": parts.tfds()})


def _with_torch_and_peers() -> dict[str, str]:
    peers = parts.packages("streaming-peers-0.2.78", *STREAMING_PEERS, *parts.AS_LOCKED)
    return {"PYTHONPATH": os.pathsep.join([parts.torch(), peers])}


def _warm(root: Path) -> None:
    with ThreadPoolExecutor(16) as pool:
        for folder, _, names in os.walk(root):
            list(pool.map(_read, ([f"{folder}/{name}" for name in names[at::16]] for at in range(16))))


def _read(files: list[str]) -> None:
    for name in files:
        with open(name, "rb") as file:
            file.read()


def verdict(name: str, figure: float, most: float | None = None, *, least: float = 0) -> None:
    is_met = least <= figure <= (most or figure)
    print(
        f"  {'met' if is_met else 'MISSED':<7}{name}: {figure:.2f}, at {f'most {most}' if most else f'least {least}'}"
    )


def main() -> None:
    names = [
        "photographs",
        "adding",
        "deciding",
        "segmentation",
        "exporting",
        "tiny",
        "coco",
        "scaling",
        "alike",
        "listing",
        "latency",
        "loading",
        "mixing",
        "streaming",
        "loader_memory",
        "browsing",
        "starting",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs, from which the sources are made")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every number of images")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "shardsmith-bench"))
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the emulator is stopped too.
    for package in ("shardsmith", "shardsmith_cli", "flows", "beam_jobs"):
        compileall.compile_dir(HERE.parent / package, quiet=1)  # As an installer does, and as the peers have it.
    bench = Bench(given.photos.resolve(), given.work.resolve(), given.rounds, given.scale)
    for name in given.only:
        print(name, flush=True)
        getattr(bench, name)()
    shutil.rmtree(bench.out, ignore_errors=True)


if __name__ == "__main__":
    main()
