"""Generated ctest suites, run by plain ctest and by a ctest step, with the differences between the two."""

import json
import os
import random
import re
import shutil
import subprocess
from dataclasses import dataclass, field

from pipeline.ci.merging import merge
from pipeline.ci.stored_runs import find_runs
from tests.support.projects import Project, write
from tests.support.tools import conda_program

ENDINGS = {
    "exit 0": 12,
    "echo fine": 3,
    "exit 1": 1,
    "echo trouble": 1,
    "echo fine; exit 3": 1,
    "echo absent; exit 77": 1,
    "kill -SEGV $$": 0.5,
    r"printf '\377\0<&]]>'; exit 2": 0.5,
    "test -e state/NAME.tried || { touch state/NAME.tried; exit 1; }": 3,
    "hang": 0.3,
    "missing": 0.5,
}
"""How a test ends, with its weight."""
PROPERTIES = {
    "WILL_FAIL ON": 0.06,
    "SKIP_RETURN_CODE 77": 0.5,
    "PASS_REGULAR_EXPRESSION fine": 0.06,
    "FAIL_REGULAR_EXPRESSION trouble": 0.3,
    "SKIP_REGULAR_EXPRESSION absent": 0.2,
    "DISABLED ON": 0.06,
    "RUN_SERIAL ON": 0.05,
    "RESOURCE_LOCK port": 0.1,
    "REQUIRED_FILES nowhere": 0.02,
}
"""Each with its probability."""
PRINTED = {
    "Passed": "passed",
    "Failed": "failed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
    "Not Run": "error",
    "Timeout": "timeout",
    "Exception": "crashed",
}
_NO_FAILURE = {"passed", "skipped", "flaky", "quarantined"}
_LINE = re.compile(rf"Test +#\d+: (\w+) \.+[ *]+({'|'.join(map(re.escape, PRINTED))})")
_PREPARE = 'cp suite "$PIPELINE_BUILD/CTestTestfile.cmake"; cd "$PIPELINE_BUILD"; rm -rf state; mkdir state'


def put_ctest_on_path(monkeypatch):
    if not shutil.which("ctest"):
        monkeypatch.setenv("PATH", str(conda_program("cmake").parent), prepend=os.pathsep)


@dataclass
class Generated:
    name: str
    ending: str
    properties: list
    checks: list = field(default_factory=list)
    """Commands that fail unless the tests that it relies on ran at the right time."""
    effects: list = field(default_factory=list)
    lists: dict = field(default_factory=dict)

    def cmake(self):
        script = "; ".join([*(f"{check} || exit 9" for check in self.checks), *self.effects, self.ending])
        command = {"hang": "sleep 600", "missing": "/no/such/program"}.get(self.ending, f"sh -c [=[{script}]=]")
        properties = [*self.properties, *(f'{key} "{";".join(names)}"' for key, names in self.lists.items())]
        properties.append(f"TIMEOUT {0.05 if self.ending == 'hang' else 300}")
        return f"add_test({self.name} {command})\nset_tests_properties({self.name} PROPERTIES {' '.join(properties)})\n"


def generate(rng):
    """A test relies only on tests with lower numbers, so there is no cycle. They are declared in any order."""
    tests = []
    for name in (f"t{number}" for number in range(rng.randint(2, 9))):
        ending = rng.choices(list(ENDINGS), list(ENDINGS.values()))[0].replace("NAME", name)
        test = Generated(name, ending, [text for text, chance in PROPERTIES.items() if rng.random() < chance])
        test.effects.append(f"touch state/{name}")
        if tests and rng.random() < 0.25:
            test.lists["DEPENDS"] = [other.name for other in rng.sample(tests, min(len(tests), rng.randint(1, 2)))]
            test.checks += [f"test -e state/{other}" for other in test.lists["DEPENDS"]]
        tests.append(test)
    for fixture in ("f", "g")[: rng.randint(0, 2)]:
        users = [tests[n] for n in sorted(rng.sample(range(len(tests)), rng.randint(2, min(len(tests), 4))))]
        if has_setup := rng.random() < 0.85:
            users[0].effects.append(f"touch state/{fixture}")
            users.pop(0).lists.setdefault("FIXTURES_SETUP", []).append(fixture)
        if rng.random() < 0.6:
            users[-1].effects.append(f"rm -f state/{fixture}")
            users.pop().lists.setdefault("FIXTURES_CLEANUP", []).append(fixture)
        for user in users:
            user.lists.setdefault("FIXTURES_REQUIRED", []).append(fixture)
            user.checks += [f"test -e state/{fixture}"] * has_setup
    rng.shuffle(tests)
    return tests


def plain_ctest(folder):
    """Its exit code, and the verdicts that it printed."""
    done = subprocess.run(["ctest"], cwd=folder, capture_output=True, text=True, errors="replace")
    return done.returncode, {name: PRINTED[word] for name, word in _LINE.findall(done.stdout)}


def allowed(outcomes, quarantined):
    """The verdicts that the manual gives to a test with these outcomes in plain ctest's first run and its reruns."""
    if outcomes[0] in ("passed", "skipped"):
        return {outcomes[0]}
    if quarantined:  # It is rerun only if a retried test relies on it.
        return {"quarantined", "flaky"} if "passed" in outcomes else {"quarantined"}
    return {"flaky" if "passed" in outcomes else [each for each in outcomes if each != "skipped"][-1]}


def relied_on(tests, names):
    """The tests that ctest runs for the sake of these, directly or not."""
    by_name, found, pending = {test.name: test for test in tests}, set(), list(names)
    while pending:
        lists = by_name[pending.pop()].lists
        needed = {*lists.get("DEPENDS", ())}
        for other in tests:
            provided = {*other.lists.get("FIXTURES_SETUP", ()), *other.lists.get("FIXTURES_CLEANUP", ())}
            needed |= {other.name} if provided & {*lists.get("FIXTURES_REQUIRED", ())} else set()
        pending += needed - found
        found |= needed
    return found


def compare(seed, folder, run):
    """Returns the differences, and our verdicts. `run` is a `Runs` of tests/execution/conftest.py."""
    rng = random.Random(seed)
    tests = generate(rng)
    workers, shards, retries = rng.randint(1, 3), rng.choice([1, 1, 2, 3]), rng.choice([0, 0, 1, 2])
    quarantine = [test.name for test in tests if rng.random() < 0.5] if rng.random() < 0.4 else []
    suite = "".join(test.cmake() for test in tests).encode()

    write(folder / "plain", {"CTestTestfile.cmake": suite, "state/empty": ""})
    codes, rounds = zip(*(plain_ctest(folder / "plain") for _ in range(1 + retries)), strict=True)
    expected = {test.name: allowed([each[test.name] for each in rounds], test.name in quarantine) for test in tests}
    fails = codes[0] != 0
    if retries or quarantine:
        fails = any(each - _NO_FAILURE for each in expected.values())
    fails |= set(rounds[0].values()) == {"skipped"}  # The manual: a suite in which nothing ran fails.
    rerun = relied_on(tests, [name for name, outcome in rounds[0].items() if outcome not in _NO_FAILURE])

    settings = {"kind": "ctest", "prepare": _PREPARE, "workers": workers, "retries": retries, "quarantine": quarantine}
    config = "[steps.test]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    project = Project(folder / "project", folder / "cache").write({"pipeline.toml": config, "suite": suite})
    exits = []
    for index in range(1, shards + 1):
        run(project, "test-cpu", shard=(index, shards))
        exits.append(run.record.exit_code)
    merged = merge(find_runs([project.root / ".pipeline/runs"])).record
    verdicts = {test.id: test.verdict for step in merged.steps for test in step.tests}

    for name in (name for name in rerun if rounds[0][name] in _NO_FAILURE):
        # The manual: a test that passed, and fails when a retry of another runs it again, counts as failed.
        for later in range(1, len(rounds)):
            if verdicts.get(name) in allowed([each[name] for each in rounds[later:]], name in quarantine):
                expected[name] = {verdicts[name]}
                fails |= verdicts[name] not in _NO_FAILURE
    found = [f"{n}: {verdicts.get(n)}, not {each}" for n, each in expected.items() if verdicts.get(n) not in each]
    if merged.exit_code != fails:
        found.append(f"the report's exit code is {merged.exit_code}: {merged.reason}")
    if max(exits) != fails and not (shards > 1 and set(verdicts.values()) == {"skipped"}):
        found.append(f"the shards' exit codes are {exits}")
    return [f"seed {seed}: {difference}" for difference in found], verdicts
