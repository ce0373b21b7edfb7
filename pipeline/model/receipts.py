"""What a result was made from and what it proves, and the one function that holds that against a plan."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from pipeline.common.wording import first_few

BUILD_ONCE = (
    "Unless a build is reproducible, its results differ each time that it runs, even from the same files. "
    "Build once with --export FOLDER, and run every later step and shard with --import FOLDER."
)
_ADVICE = {"image": " Let all jobs pull one image, with --registry or [ci] `registry`, and remove older copies of it."}
"""By the first word of a name in `Receipt.shared`."""


class Hardware(msgspec.Struct, frozen=True, kw_only=True):
    """What a step ran on. The manifest shows every field, for each test job."""

    machine: str = "unknown"
    emulated: bool = False
    """Whether QEMU stood in for that processor."""
    gpus: tuple[str, ...] = ()
    """The models on which a test passed."""


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """One result's account of itself. It holds no time, machine or attempt, so a job that is repeated gives the same.

    A plan has one for each job too, with all that it can tell beforehand.
    """

    step: str
    shard: tuple[int, int] = (1, 1)
    asked: dict[str, str] = {}
    """A hash of each thing that the configuration and the checkout fix. It must be the plan's."""
    objections: dict[str, str] = {}
    """How flags weakened the run, by the names of `--publish-despite`. They must be the plan's."""
    saw: dict[str, str] = {}
    """A hash of each field of its inputs. No plan knows them all, so all runs of the step must agree."""
    shared: dict[str, str] = {}
    """What other steps use too, such as an image or an upstream commit. All who name one must agree."""
    results: dict[str, str] = {}
    """By step: the hash of the files that it read, and of those that it made. All who name one must agree."""
    made_from: dict[str, str] = {}
    """By needed step: the `inputs_digest` of the result that it read."""
    installed: dict[str, str] = {}
    """The SHA-256 of each built wheel that it installed, by file name."""
    verdicts: dict[str, int] = {}
    """How many of its tests had each verdict."""
    hardware: Hardware = Hardware()

    @property
    def name(self) -> str:
        return self.step if self.shard[1] == 1 else f"shard {self.shard[0]}/{self.shard[1]} of {self.step}"

    @property
    def inputs_digest(self) -> str:
        from pipeline.model.trees import digest_of  # `pipeline check` needs the record's types, but no OpenSSL.

        return digest_of(self.saw)

    def passed_with(self, sha256: str) -> bool:
        """Whether a test passed with this wheel installed. A step also passes if all are quarantined or expected."""
        return sha256 in self.installed.values() and any(map(self.verdicts.get, ("passed", "xpassed", "flaky")))


class ShippedFile(NamedTuple):
    name: str
    sha256: str
    for_gpu: bool

    def is_tested_by(self, receipt: Receipt) -> bool:
        return receipt.passed_with(self.sha256) and bool(receipt.hardware.gpus or not self.for_gpu)


Kind = Literal["asked", "objections", "results", "shared", "saw", "made_from", "installed"]


class Difference(NamedTuple):
    kind: Kind
    """The field of `Receipt` in which it is."""
    names: tuple[str, ...]
    """The entries of that field that differ."""
    text: str
    despite: str | None = None
    """The value of `--publish-despite` that overrules it, if one does."""


def compare(
    planned: Mapping[str, Receipt], receipts: Sequence[Receipt], wheels: Sequence[ShippedFile] = ()
) -> list[Difference]:
    """How the receipts differ from the plan's and from each other, and which of `wheels` they do not show tested.

    It knows no entry by name: one that is new, missing or changed is a difference.
    """
    found: list[Difference] = []
    stated: dict[tuple[str, ...], tuple[str, str]] = {}
    for each in planned.values():
        stated |= {fact: (value, "the plan") for fact, value in _facts(each)}
    for receipt in receipts:
        if (wanted := planned.get(receipt.step)) is None:
            found.append(Difference("asked", (), f"{receipt.name} ran, and was not planned"))
        elif parts := _differing(wanted.asked, receipt.asked):
            text = f"{receipt.name} was made from something else than the plan asks for: {_the(parts)} differ"
            found.append(Difference("asked", parts, text))
        else:
            for name in _differing(wanted.objections, receipt.objections):
                why = receipt.objections.get(name) or f"it was not so that {wanted.objections[name]}, as was planned"
                found.append(Difference("objections", (name,), f"{receipt.name} is from a run where {why}", name))
            found += _contradiction(receipt, stated)
    for wheel in wheels:
        if not any(map(wheel.is_tested_by, receipts)):
            found.append(Difference("installed", (wheel.name,), _why_untested(wheel, receipts), "untested"))
    return found


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for name in {**one, **other} if one.get(name) != other.get(name))


def _the(names: Sequence[str]) -> str:
    return ", ".join(f"the {name}" for name in names)


def _facts(receipt: Receipt) -> Iterator[tuple[tuple[str, ...], str]]:
    """What it states that another may state too. A cause comes before its effects."""
    yield from ((("results", step), value) for step, value in receipt.results.items())
    yield from ((("shared", name), value) for name, value in receipt.shared.items())
    yield from ((("saw", receipt.step, name), value) for name, value in receipt.saw.items())
    own = {receipt.step: receipt.inputs_digest} if receipt.saw else {}
    yield from ((("made_from", step), value) for step, value in (receipt.made_from | own).items())


def _contradiction(receipt: Receipt, stated: dict[tuple[str, ...], tuple[str, str]]) -> list[Difference]:
    """The first kind of fact in which it contradicts what was stated before. Its own facts are added to `stated`."""
    facts = [fact for fact, value in _facts(receipt) if stated.setdefault(fact, (value, receipt.name))[0] != value]
    if not facts:
        return []
    kind, other = facts[0][0], stated[facts[0]][1]
    names = tuple(fact[-1] for fact in facts if fact[0] == kind and stated[fact][1] == other)
    if kind == "results":
        did = "gave" if names == (receipt.step,) else "ran with"
        text = f"{receipt.name} {did} another result of {first_few(names)} than {other} has. {BUILD_ONCE}"
        return [Difference("results", names, text)]
    if kind == "made_from":
        text = f"{receipt.name} and {other} come from runs of {first_few(names)} that had different inputs"
        return [Difference("made_from", names, text)]
    text = f"{receipt.name} and {other} differ in {_the(names)}.{_ADVICE.get(names[0].split()[0], '')}"
    return [Difference("shared" if kind == "shared" else "saw", names, text.removesuffix("."))]


def _why_untested(wheel: ShippedFile, receipts: Sequence[Receipt]) -> str:
    tests = [each for each in receipts if each.verdicts and wheel.sha256 in each.installed.values()]
    if not tests:
        return f"no test step in `needs` installed {wheel.name}"
    if any(each.passed_with(wheel.sha256) for each in tests):
        return f"{wheel.name} is built for a GPU, and no test that passed with it had one that could be probed"
    counts = (f"{each.name}: {', '.join(f'{n} {verdict}' for verdict, n in each.verdicts.items())}" for each in tests)
    return f"no test of {wheel.name} passed ({first_few(counts)})"
