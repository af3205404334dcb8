"""What a rule is: a pure function that yields an outcome for each fault that it finds.

The function's name is the rule's name, and its docstring is the rule's page. It has one of four signatures, for a
rule on an object, on a sample, on a pair of samples or on a fault that belongs to no sample.
`registry.py` lists the rules in their order.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from shardsmith.config.model import Limits, Output, Source
from shardsmith.model.samples import Action, Annotation, CheckedSample, Object, PairedSample, SourceFault
from shardsmith.model.vocabulary import Vocabulary
from shardsmith.tasks.base import Task

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])


class Rule(NamedTuple):
    name: str
    action: Action
    page: str  # What is wrong, in one line; then a blank line; then what is done, and what the user can do.
    choices: tuple[str, ...]  # What `rules:` may set it to.

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


@dataclass(frozen=True, slots=True)
class RuleSettings:
    """The parts of the config that rules depend on."""

    task: Task
    exclude: Set[str]
    overrides: Mapping[str, str]  # The config's `rules:`.
    output: Output
    limits: Limits
    drop_empty: bool = False

    @property
    def draws_outlines(self) -> bool:
        """Whether records hold masks that are drawn from the objects' outlines."""
        return self.output.masks or self.task.has_class_mask


class RuleContext(NamedTuple):
    """What a rule on an object or a sample may look at, besides the sample."""

    paired: PairedSample
    annotation: Annotation  # As it was read and corrected. It is empty if the sample has none.
    source: Source
    settings: RuleSettings
    vocabulary: Vocabulary
    is_excluded: bool = False  # By a correction.


class Outcome(NamedTuple, Generic[T]):
    """A finding, a repair, or both. With `keep` in the config, the finding is only noted and the repair is not made."""

    message: str = ""  # Without one, there is no finding.
    repaired: T | None = None  # The object or the sample that takes the place of the one that was checked.
    action: Action | None = None  # It wins over the rule's own action, and over `keep`.
    file: str = ""  # By default, the annotation for a rule on an object, and the image for a rule on a sample.
    location: str = ""


class PairOutcome(NamedTuple):
    """Two SQL expressions on a sample and its twin.

    The columns are `split`, `twin_split`, `twin` with the twin's name, and any that the rule's query adds.
    """

    condition: str
    message: str


ObjectOutcomes = Iterator[Outcome[Object]]
SampleOutcomes = Iterator[Outcome[CheckedSample]]


class ObjectCheck(NamedTuple):
    rule: Rule
    function: Callable[[Object, CheckedSample, RuleContext], ObjectOutcomes]  # It is not called for a dropped object.


class SampleCheck(NamedTuple):
    rule: Rule
    function: Callable[[CheckedSample, RuleContext], SampleOutcomes]


class PairCheck(NamedTuple):
    rule: Rule
    function: Callable[[], PairOutcome]


class FaultCheck(NamedTuple):
    rule: Rule
    function: Callable[[SourceFault], bool]  # Whether the fault is one of this rule's.


class _Decorator(Generic[T, F]):
    def __init__(self, kind: Callable[[Rule, F], T]) -> None:
        self._kind = kind

    def __call__(self, action: Action, *, choices: tuple[str, ...] = (), can_keep: bool = False) -> Callable[[F], T]:
        choices = choices or ("keep",) * (can_keep or action is Action.NOTED) + ("quarantine", "fail")

        def decorate(function: F) -> T:
            name, page = function.__name__.replace("_", "-"), inspect.getdoc(function) or ""
            return self._kind(Rule(name, action, page, choices), function)

        return decorate


object_rule, sample_rule = _Decorator(ObjectCheck), _Decorator(SampleCheck)
pair_rule, fault_rule = _Decorator(PairCheck), _Decorator(FaultCheck)
