"""Plants seeded faults in real datasets, and looks for them beside cleanlab and CleanVision: `faults.py OUT...`.

Each OUT is an output that has been audited with the default model. Install the extra `audit` and both peers.
cleanlab gets the same embeddings, and the same folds by groups. A dataset's outliers are pictures of the others.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.outlier import OutOfDistribution
from cleanlab.rank import get_label_quality_scores
from cleanvision import Imagelab
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold

import shardsmith
from shardsmith.audit import items, neighbours
from shardsmith.audit.cache import Embeddings, Vectors, unit
from shardsmith.audit.labels import score_labels
from shardsmith.audit.suspects import LISTED_FROM, picture_groups
from shardsmith.io import paths
from shardsmith.io.database import temporary_database
from shardsmith.versions.assessments import Assessments
from shardsmith.versions.opening import open_version

SEEDS, SHARE, MOST_PICTURES = 5, 0.05, 200

Found = tuple[np.ndarray, np.ndarray]
"""For each item, a score that is higher if it is worse, and whether it is reported."""

SPOILERS: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "blurred": lambda image, strength: image.filter(
        ImageFilter.GaussianBlur(max(image.size) * (0.008 + 0.012 * strength))
    ),
    "dark": lambda image, strength: ImageEnhance.Brightness(image).enhance(0.3 - 0.25 * strength),
    "bright": lambda image, strength: image.point(lambda value: 255 - (255 - value) * (0.4 - 0.3 * strength)),
}


class Audited:
    def __init__(self, out: str, work: str) -> None:
        self.name, self.dataset, summary = Path(out).name, shardsmith.open(out), open_version(out)
        audit = Assessments.of(summary).audit()
        assert audit, f"Run `shardsmith audit {out}` first."
        with temporary_database() as database:
            items.load_items(database, summary)
            wanted = [items.column(database, f"SELECT key FROM {one} ORDER BY id") for one in ("pictures", "labels")]
            self.labels, owners = (
                items.column(database, f"SELECT {one} FROM labels ORDER BY id") for one in ("class", "picture")
            )
        keys = np.unique(np.concatenate(wanted))
        stored = Embeddings(
            f"{paths.embedding_cache(summary.folder.out)}/{audit.model_digest}", keys, f"{work}/{self.name}"
        )
        stored.gather()
        self.pictures, self.objects = (stored.vectors[np.searchsorted(keys, one)].astype(np.float32) for one in wanted)
        self.groups = picture_groups(nearest(self.pictures), np.zeros((2, 0), np.int64))[owners]


def nearest(vectors: np.ndarray) -> neighbours.Neighbours:
    every = np.arange(len(vectors))
    return neighbours.nearest(Vectors(vectors, every), every, every, neighbours.NEIGHBOURS)


def our_labels(data: Audited, labels: np.ndarray) -> Found:
    scores = score_labels(Vectors(data.objects, np.arange(len(labels))), labels, data.groups).wrong
    return scores, scores >= LISTED_FROM


def cleanlab_labels(data: Audited, labels: np.ndarray) -> Found:
    features, chances = unit(data.objects - data.objects.mean(axis=0)), np.zeros((len(labels), labels.max() + 1))
    for train, test in GroupKFold(5).split(features, labels, data.groups):
        model = LogisticRegression(C=10, max_iter=200).fit(features[train], labels[train])
        chances[np.ix_(test, model.classes_)] = model.predict_proba(features[test])
    return -get_label_quality_scores(labels, chances), find_label_issues(labels, chances, n_jobs=1)


def our_outliers(vectors: np.ndarray) -> Found:
    scores = neighbours.outlier_scores(nearest(vectors))
    return scores, scores > 0.5


def cleanlab_outliers(vectors: np.ndarray) -> Found:
    """The threshold is the one that its Datalab applies to the distances."""
    scores = OutOfDistribution().fit_score(features=np.hsplit(vectors, 2)[0], verbose=False)
    lower, upper = np.quantile(distances := -np.log(scores), [0.25, 0.75])
    return distances, distances > upper + 1.7 * (upper - lower)


def our_quality(folder: Path) -> Found:
    command = [
        Path(sys.executable).with_name("shardsmith"),
        "build",
        folder,
        "--out",
        f"{folder}-out",
        "--task",
        "classification",
    ]
    summary = json.loads(
        subprocess.check_output([*command, "--no-prefect", "--force", "--json"], stderr=subprocess.DEVNULL)
    )
    dataset = shardsmith.open(summary["path"])
    rows = dataset.table("samples").sort_by("sample_id")
    brightness, contrast, sharpness = (rows[name].to_numpy() for name in ("brightness", "contrast", "sharpness"))
    measures = ((sharpness, 0.7), (brightness + 2 * contrast, 0.35), (1 - brightness + 2 * contrast, 0.5))
    lowness = [np.nan_to_num(values / np.nanquantile(values, 0.25) / share) for values, share in measures]
    rules = {f"image-{name}" for name in (*SPOILERS, "blank")}
    noted = {row["sample_id"] for row in dataset.table("findings").to_pylist() if row["rule"] in rules}
    return -np.min(lowness, axis=0), np.isin(rows["sample_id"].to_pylist(), list(noted))


def cleanvision_quality(folder: Path) -> Found:
    lab, kinds = Imagelab(filepaths=sorted(map(str, folder.glob("*/*"))), verbose=False), ("blurry", "dark", "light")
    lab.find_issues({kind: {} for kind in kinds}, n_jobs=1, verbose=False)
    issues = lab.issues.sort_index()
    lowness = [issues[f"{kind}_score"] / limit for kind, limit in zip(kinds, (0.29, 0.32, 0.05), strict=True)]
    return -np.min(lowness, axis=0), np.any([issues[f"is_{kind}_issue"] for kind in kinds], axis=0)


def compare(
    title: str, planted: Callable[[int | None], tuple[object, np.ndarray]], tools: dict[str, Callable[..., Found]]
) -> None:
    """`planted` gives the data and which items are faulty, for a seed. For None, it gives the untouched data."""
    figures, alarms = defaultdict(list), {}
    for seed in (None, *range(SEEDS)):
        data, is_faulty = planted(seed)
        for name, tool in tools.items():
            start = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                scores, is_reported = tool(data)
            if seed is None:
                alarms[name] = f"{is_reported.sum():,} of {len(scores):,}"
                continue
            first = is_faulty[np.argsort(-scores, kind="stable")[: len(scores) // 10]].sum() / is_faulty.sum()
            precision = average_precision_score(is_faulty, scores)
            figures[name].append((precision, first, is_reported[is_faulty].mean(), time.perf_counter() - start))
    for name, rows in figures.items():
        precision, first, reported, seconds = np.mean(rows, axis=0)
        print(
            f"| {title} | {name} | {precision:.2f} | {first:.0%} | {reported:.0%} | {alarms[name]} | {seconds:.1f} s |",
            flush=True,
        )


def chosen(count: int, seed: int | None) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(count)
    return order < (0 if seed is None else max(2, round(SHARE * count)))


def swap_labels(data: Audited) -> None:
    def planted(seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        is_swapped, classes = chosen(len(data.labels), seed), data.labels.max() + 1
        steps = np.random.default_rng(seed).integers(1, classes, len(is_swapped))
        return np.unique((data.labels + steps * is_swapped) % classes, return_inverse=True)[1], is_swapped

    tools = {"Shardsmith": lambda one: our_labels(data, one), "cleanlab": lambda one: cleanlab_labels(data, one)}
    compare(f"Swapped labels, {data.name}", planted, tools)


def add_outliers(data: Audited, others: list[Audited]) -> None:
    def planted(seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        rng, count = random.Random(seed), 0 if seed is None else max(2, min(20, len(data.pictures) // 50))
        foreign = [rng.choice(rng.choice(others).pictures) for _ in range(count)]
        return np.vstack([data.pictures, *foreign]), np.arange(len(data.pictures) + count) >= len(data.pictures)

    compare(f"Outliers, {data.name}", planted, {"Shardsmith": our_outliers, "cleanlab": cleanlab_outliers})


def spoil_pictures(data: Audited, work: str) -> None:
    samples = (one for split in data.dataset.splits for one in data.dataset.samples(split, encoded=True))
    images = [bytes(one["image"]) for one, _ in zip(samples, range(MOST_PICTURES), strict=False)]

    def planted(seed: int | None) -> tuple[Path, np.ndarray]:
        folder, rng, is_spoiled = Path(tempfile.mkdtemp(dir=work)), random.Random(seed), chosen(len(images), seed)
        for at, content in enumerate(images):
            image = Image.open(io.BytesIO(content))
            file = folder / "ab"[2 * at // len(images)] / f"{at:04}.{str(image.format).lower()}"
            file.parent.mkdir(exist_ok=True)
            if is_spoiled[at]:
                spoil = list(SPOILERS.values())[is_spoiled[:at].sum() % len(SPOILERS)]
                spoil(image.convert("RGB"), rng.random()).save(file, quality=90)
            else:
                file.write_bytes(content)
        return folder, is_spoiled

    compare(f"Spoiled pictures, {data.name}", planted, {"Shardsmith": our_quality, "CleanVision": cleanvision_quality})


def main(*outs: str) -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as work:
        audited = [Audited(out, work) for out in outs]
        for data in (one for one in audited if len(one.labels)):
            swap_labels(data)
        for data in audited if audited[1:] else ():
            add_outliers(data, [one for one in audited if one is not data])
        for data in audited:
            spoil_pictures(data, work)


if __name__ == "__main__":
    main(*sys.argv[1:])
