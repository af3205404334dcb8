"""Estimates how likely each label is to be wrong, by cross-validation over groups of related pictures.

For each label and class there are five features, called clues: a kernel ridge classifier's output, the similarity to
the class's mean and to its nearest members, the class's size, and whether it has no other member. Their weights are
fitted to the dataset. So a class of three examples is judged by its mean, and one of thousands by the classifier.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from shardsmith.audit.cache import Vectors, in_batches, unit

_FOLDS = 10
_REFERENCES = 5000  # The kernels use at most this many labels, taken from all classes in turn.
_FITTED_CELLS = 2_000_000
_NOISE = 0.05  # The prior probability that a label is wrong.
_RIDGE = 0.3
_KERNEL, _NEAREST = 0.5, 10  # How quickly a member's weight falls with its distance.


class LabelScores(NamedTuple):
    wrong: np.ndarray  # The probability that the label is wrong.
    suggested: np.ndarray  # The likeliest other class.


def score_labels(vectors: Vectors, labels: np.ndarray, groups: np.ndarray) -> LabelScores:
    """Scores every label. `labels` are class numbers from 0 with no gaps, and there must be at least two classes."""
    random, classes = np.random.default_rng(0), int(labels.max()) + 1
    members = np.unique(groups, return_inverse=True)[1]
    folds = random.permutation(members.max() + 1)[members] % _FOLDS
    clues, size = _Clues(vectors, labels, folds, random), max(1, min(2048, _FITTED_CELLS // classes))
    fitted = random.permutation(len(labels))[: min(20_000, max(200, _FITTED_CELLS // classes))]
    batches = [batch for fold in range(_FOLDS) for batch in in_batches(fitted[folds[fitted] == fold], size)]
    weights = _fitted_weights(np.concatenate(list(map(clues.of, batches))), labels[np.concatenate(batches)])
    scores = LabelScores(np.zeros(len(labels)), np.zeros(len(labels), np.int32))
    for batch in (batch for fold in range(_FOLDS) for batch in in_batches(np.flatnonzero(folds == fold), size)):
        chances, given = special.softmax(clues.of(batch) @ weights, axis=1), (np.arange(len(batch)), labels[batch])
        scores.wrong[batch] = 1 - (1 - _NOISE) * chances[given] / _likelihood(chances[given], classes)
        chances[given] = -1
        scores.suggested[batch] = chances.argmax(axis=1)
    return scores


class _Clues:
    def __init__(self, vectors: Vectors, labels: np.ndarray, folds: np.ndarray, random: np.random.Generator) -> None:
        self._vectors, self._folds, every = vectors, folds, np.arange(len(labels))
        self._centre = np.sum([vectors[batch].sum(axis=0) for batch in in_batches(every)], axis=0) / len(labels)
        classes = int(labels.max()) + 1
        self._counts = np.zeros((_FOLDS, classes))
        np.add.at(self._counts, (folds, labels), 1)
        self._sums = np.zeros((_FOLDS, classes, len(self._centre)), np.float32)
        for batch in in_batches(every):
            np.add.at(self._sums, (folds[batch], labels[batch]), self._centred(batch))
        by_class = (shuffled := random.permutation(len(labels)))[np.argsort(labels[shuffled], kind="stable")]
        ranks = every - np.searchsorted(labels[by_class], labels[by_class])
        self._references = by_class[np.argsort(ranks, kind="stable")[:_REFERENCES]]
        self._members = (labels[self._references, None] == np.arange(classes)).astype(np.float32)
        self._fold = -1

    def of(self, places: np.ndarray) -> np.ndarray:
        """The clues of the labels at `places`, indexed by label, class and clue. The labels must be of one fold."""
        if (fold := int(self._folds[places[0]])) != self._fold:
            self._train_without(fold)
        own = self._centred(places)
        similarities = own @ self._known.T
        nearest = (np.exp(_NEAREST * similarities) @ self._known_members + 1) / (self._known_members.sum(axis=0) + 1)
        classifier = np.exp(_KERNEL * (similarities - 1)) @ self._coefficients
        clues = (classifier, own @ self._means.T, np.log(nearest) / _NEAREST, np.log1p(self._sizes), self._sizes == 0)
        return np.stack(np.broadcast_arrays(*clues), axis=2, dtype=np.float32)

    def _train_without(self, fold: int) -> None:
        is_known = self._folds[self._references] != fold
        self._fold, self._known_members = fold, self._members[is_known]
        self._known = self._centred(self._references[is_known])
        kernel = np.exp(_KERNEL * (self._known @ self._known.T - 1)) + _RIDGE * np.eye(
            len(self._known), dtype=np.float32
        )
        self._coefficients = linalg.cho_solve(linalg.cho_factor(kernel), self._known_members)
        others = np.arange(_FOLDS) != fold
        self._sizes, self._means = self._counts[others].sum(axis=0), unit(self._sums[others].sum(axis=0))

    def _centred(self, places: np.ndarray) -> np.ndarray:
        """The embeddings at `places`, centred and normalised so that both halves of each have the same weight."""
        halves = (self._vectors[places] - self._centre).reshape(len(places), 2, len(self._centre) // 2)
        return unit(unit(halves).reshape(len(places), len(self._centre)))


def _likelihood(chances: np.ndarray, classes: int) -> np.ndarray:
    """The probability of seeing a label despite noise, given the probability that its class is the true one."""
    return np.asarray((1 - _NOISE) * chances + _NOISE * (1 - chances) / (classes - 1))


def _fitted_weights(clues: np.ndarray, labels: np.ndarray) -> np.ndarray:
    given, classes = (np.arange(len(labels)), labels), clues.shape[1]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chances = special.softmax(clues @ weights, axis=1)
        likelihoods = _likelihood(chances[given], classes)
        pulls = (1 - _NOISE * classes / (classes - 1)) * chances[given] / likelihoods
        gradient = pulls @ (clues[given] - np.einsum("ic,icf->if", chances, clues))
        return 0.005 * weights @ weights - np.log(likelihoods).sum(), 0.01 * weights - gradient

    return np.asarray(optimize.minimize(loss_and_gradient, np.ones(clues.shape[2]), jac=True, method="L-BFGS-B").x)
