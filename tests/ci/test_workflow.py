import itertools
import math
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from twine.utils import DEFAULT_REPOSITORY

from pipeline.ci import own_source
from pipeline.ci.matrix import STAGES
from tests.ci.expressions import HEAD, expand, github, value_of
from tests.ci.test_matrix import matrix
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY, commit, git
from tests.support.tools import conda_program

FILE = ".github/workflows/pipeline.yml"
PUBLISHING_FILE = ".github/workflows/pipeline-publish.yml"
STEP = '[steps.build]\nrun = "true"\nsecrets = ["TOKEN"]\nsecret-files = ["KEY"]\n'
CHOICES = {
    "install": ["", 'ci.install = "git+https://example.invalid/x@v1#a: b"\nci.python = "3.11"'],
    "registry": ["", 'ci.registry = "ghcr.io/owner/images"', 'ci.registry = "images.example.invalid/x"'],
    "runner": ["", 'ci.runs-on = ["self-hosted", "linux"]', 'ci.runs-on = ["group:big", "x64"]'],
    "forks": ["", "ci.pull-request = { approve-forks = false, select.device = 'cpu', only-affected = true }"],
    "labels": ["", "ci.labels = { 'ci/gpu'.sessions = 'ci-cpu', \"it's: all\" = {} }"],
    "nightly": [
        "",
        "ci.nightly = { cron = '0 3 * * *', update = 'ci-cpu' }",
        "ci.nightly = { cron = '0 3 * * *', sessions = 'publish' }",
    ],
    "release": ["", "ci.release = {}"],
    "call": ["", "ci.workflow-call = true"],
    "token": ["", "ci.git-token = 'UPSTREAM_TOKEN'"],
    "once": ["", "steps.sizes = { once = true, needs = ['build'], run = 'true' }"],
    "cache": ["", "cache.remote = 's3://b/p'", "ci.remote-cache = { read-secrets.ID = 'R', write-secrets.ID = 'W' }"],
    "private": ["", "ci.cache-private = true"],
    "name": ["", "ci.name = 'other'"],
    "paths": ["", "ci.paths-ignore = ['docs/**']"],
    "disk": ["", "ci.free-disk = true\nci.timeout-minutes = 30"],
    "lfs": ["", "ci.lfs = true"],
    "template": ["", "ci.template = 'own.j2'"],
}
PUBLISH = "steps.publish = { kind = 'publish', needs = ['build'], url = 'https://example.invalid/' }"
BLOCKS = [f"{when}_{job}" for job in ("plan", *STAGES, "gate") for when in ("before", "after")]
TEMPLATE = """{% extends "workflow.yml.j2" %}
{% set required_jobs = ["extra"] %}
{% block env %}GREETING: hello{% endblock %}
{% block triggers %}
    watch:
{% endblock %}
{% block jobs %}
extra:
  name: extra
  runs-on: ubuntu-latest
  permissions: {}
  steps:
    - run: echo extra
{% endblock %}
""" + "".join(f"{{% block {name} %}}\n- name: {name}\n  run: echo {name}\n{{% endblock %}}\n" for name in BLOCKS)


def lint(*paths):
    zizmor = [Path(sys.executable).with_name("zizmor"), "--offline", "--persona=pedantic"]
    for command in ([conda_program("actionlint"), "-shellcheck="], zizmor):
        done = subprocess.run([*command, *paths], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-1000:]


def combinations(size):
    """Some picks from CHOICES, among which any `size` keys have every combination of their values."""
    chance, seen, picks = random.Random(0), set(), []
    wanted = sum(math.prod(map(len, keys)) for keys in itertools.combinations(CHOICES.values(), size))
    while len(seen) < wanted:
        tries = [[(key, chance.choice(values)) for key, values in CHOICES.items()] for _ in range(20)]
        picks.append(max(tries, key=lambda pick: len(set(itertools.combinations(pick, size)) - seen)))
        seen.update(itertools.combinations(picks[-1], size))
    return list(map(dict, picks))


@pytest.mark.parametrize(
    "size", [pytest.param(2, marks=pytest.mark.slow), pytest.param(4, marks=pytest.mark.schedulers)]
)
def test_actionlint_and_zizmor_pass_the_keys_in_combination(offline, size):
    commit(offline.root, {"noxfile.py": "", "own.j2": TEMPLATE.encode()})
    files = []
    for number, pick in enumerate([dict.fromkeys(CHOICES, ""), *combinations(size)]):
        publishes = bool(pick["release"]) or "publish" in pick["nightly"]
        offline.configure("\n".join([*pick.values(), PUBLISH * publishes, STEP]))
        files.append(file := offline.root / f".github/workflows/{number}.yml")
        call(offline, "workflow", "-o", file)
        jobs = yaml.safe_load(file.read_text())["jobs"]
        if publishes and pick["call"]:
            assert "publish" not in jobs
            files.append(file.with_stem(f"{number}-publish"))
            jobs["publish"] = yaml.safe_load(files[-1].read_text())["jobs"]["publish"]
        writes = {(job, what) for job in jobs for what, may in jobs[job]["permissions"].items() if may == "write"}
        pushes = {(job, "packages") for job in {"prepare", "build"} & {*jobs} if "ghcr" in pick["registry"]}
        assert writes == pushes | {(job, "id-token") for job in {"publish"} & {*jobs}}
        assert {job for job in jobs if "environment" in jobs[job]} == {"publish"} & {*jobs}
        assert ("publish" in jobs) == publishes
        assert not any(re.search(r"secrets\.(?!UPSTREAM_TOKEN)", str(jobs[job])) for job in ("plan", "gate"))
    lint(*files)


def written(project, config, files=None, steps=STEP):
    commit(project.configure(f"{config}\n{steps}", {"noxfile.py": "", **(files or {})}).root)
    call(project, "workflow")
    return yaml.safe_load((project.root / FILE).read_text())


def step(job, name):
    return next(each for each in job["steps"] if each.get("name", "").startswith(name))


def test_every_job_uploads_its_bundle_where_repro_looks(offline):
    jobs = written(offline, f"ci.release = {{}}\n{PUBLISH}")["jobs"]
    for name, path in {"build": "run", "test": "run", "publish": "run/repro.tar.gz"}.items():
        artifact = "pipeline-run-" + step(jobs[name], "Run")["env"]["PIPELINE_CI_JOB"]
        (upload,) = (each["with"] for each in jobs[name]["steps"] if each.get("with", {}).get("name") == artifact)
        assert upload["path"].endswith(f"/export/{path}")


def test_only_the_publishing_job_gets_its_logins_and_may_write(offline):
    config = """
ci = { release = {}, workflow-call = true, remote-cache.read-secrets.AWS_ACCESS_KEY_ID = "READER" }
steps.publish = { kind = "publish", needs = ["build"], url = "s3://b/p", variants."cu*".github-release = true }
"""
    jobs = written(offline, config)["jobs"] | yaml.safe_load((offline.root / PUBLISHING_FILE).read_text())["jobs"]
    lint(offline.root / FILE, offline.root / PUBLISHING_FILE)
    assert [name for name, job in jobs.items() if job["permissions"]["contents"] == "write"] == ["publish"]
    assert [name for name, job in jobs.items() if re.search(r"secrets\.(AWS|GITHUB)", str(job))] == ["publish"]
    assert "secrets.READER" in step(jobs["build"], "Run")["env"]["AWS_ACCESS_KEY_ID"]
    for name in ("AWS_ACCESS_KEY_ID", "GITHUB_TOKEN"):
        variable, context = step(jobs["publish"], "Run")["env"][name], {"matrix": {"secrets": [name]}}
        assert expand(variable, context | {"secrets": {name: "stored"}, "env": {}}) == "stored"
        assert expand(variable, context | {"secrets": {}, "env": {name: "from OIDC"}}) == "from OIDC"


def test_the_publishing_job_gets_the_user_name_of_each_server_but_pypi(offline):
    config = f"""
ci.release = {{}}
[steps.publish]
kind = "publish"
needs = ["build"]
url = "{DEFAULT_REPOSITORY}"
variants."cu*" = {{ url = "https://example.invalid/", login = "OWN" }}
"""
    env = step(written(offline, config)["jobs"]["publish"], "Run")["env"]
    lint(offline.root / FILE)
    assert [name for name in env if name.endswith("USERNAME")] == ["OWN_USERNAME"]
    for place in ("secrets", "vars", "env"):
        assert expand(env["OWN_USERNAME"], {place: {"OWN_USERNAME": "someone"}}) == "someone"


def test_a_workflow_that_can_be_called_publishes_from_one_that_cannot(offline):
    called = written(offline, config := f"ci = {{ release = {{}}, workflow-call = true }}\n{PUBLISH}")
    caller = yaml.safe_load((offline.root / PUBLISHING_FILE).read_text())
    assert "id-token" not in str(called)
    assert "tags" not in called[True]["push"]
    assert caller[True] == {"push": {"tags": ["v*"]}, "workflow_dispatch": None}
    assert caller["jobs"]["pipeline"]["uses"] == f"./{FILE}"
    assert caller["jobs"]["publish"]["permissions"]["id-token"] == "write"
    refusal, planned = step(called["jobs"]["plan"], "Refuse"), {"steps": {"matrix": {"outputs": {"publish": "[1]"}}}}
    assert value_of(refusal["if"], planned | {"inputs": {"event": "release"}})
    assert not value_of(refusal["if"], planned | {"inputs": caller["jobs"]["pipeline"]["with"]})
    offline.configure(f"{config.replace('true', 'false')}\n{STEP}")
    assert "pipeline-publish.yml is no longer needed" in call(offline, "workflow", expect=1)


def test_a_templates_steps_stand_before_and_after_each_jobs_work(offline):
    config = f"ci.template = 'own.j2'\nci.release = {{}}\n{PUBLISH}"
    workflow = written(offline, config, {"own.j2": TEMPLATE.encode()})
    for job, work in {"plan": "Resolve", "gate": "Merge", **dict.fromkeys(STAGES, "Run")}.items():
        found = workflow["jobs"][job]
        places = [found["steps"].index(step(found, name)) for name in (f"before_{job}", work, f"after_{job}")]
        assert places == sorted(places)
    assert workflow["env"] == {"GREETING": "hello"}
    assert "extra" in workflow["jobs"]["gate"]["needs"]
    assert "extra=${{ needs.extra.result }}" in step(workflow["jobs"]["gate"], "Require")["env"]["RESULTS"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- run: x", "must begin with"),
        ('{% extends "workflow.yml.j2" %}{% block befor_build %}{% endblock %}', "before_build"),
        ('{% extends "workflow.yml.j2" %}\n- run: x', "in no block"),
        ('{% extends "workflow.yml.j2" %}{% block env %}a: [{% endblock %}', "not valid YAML"),
        ('{% extends "workflow.yml.j2" %}{% block env %}<% nothing %>{% endblock %}', "'nothing' is undefined"),
        ('{% extends "workflow.yml.j2" %}\n{% block', "own.j2:2"),
    ],
)
def test_a_mistake_in_a_template_is_named(offline, text, words):
    offline.configure("ci.template = 'own.j2'", {"noxfile.py": "", "own.j2": text})
    assert words in call(offline, "workflow", expect=2)


def test_only_trusted_branches_push_to_the_remote_cache_or_see_its_write_key(offline):
    jobs = written(offline, CHOICES["cache"][2])["jobs"]

    def access(job, run):
        env = expand(step(jobs[job], "Run")["env"], {"github": run, "secrets": {"R": "reader", "W": "writer"}})
        return bool(env.get("PIPELINE_CI_PUSH_CACHE")), env["ID"]

    for run in (github("push"), github("push", "refs/heads/master"), github("schedule"), github("workflow_dispatch")):
        assert access("build", run) == (True, "writer")
        assert access("test", run) == (False, "reader")
    for run in (
        *(github("push", ref) for ref in ("refs/heads/main2", "refs/heads/topic", "refs/tags/main")),
        github("workflow_dispatch", "refs/heads/topic"),
        *map(github, ("pull_request", "pull_request_target", "workflow_run", "merge_group")),
    ):
        assert access("build", run) == (False, "reader")
    assert "${PIPELINE_CI_PUSH_CACHE:+--push-cache}" in step(jobs["build"], "Run")["run"]


def test_the_whole_cache_is_saved_only_if_the_repository_is_private_or_the_user_says_so(offline):
    def saved(config, event):
        steps = written(offline, config)["jobs"]["build"]["steps"]
        context = {"github": github("push") | {"event": event}, "runner": {"temp": "TEMP"}}
        (path,) = {expand(each["with"]["path"], context) for each in steps if "actions/cache" in each.get("uses", "")}
        env = expand(step({"steps": steps}, "Run")["env"], context)
        assert expand(step({"steps": steps}, "Shrink")["env"], context)["PIPELINE_CACHE_DIR"] == path
        assert bool(env.get("PIPELINE_CI_PUBLIC")) is (path != env["PIPELINE_CACHE_DIR"])
        return path

    public, private = ({"repository": {"private": value}} for value in (False, True))
    assert saved("", public) == saved("", {}) == "TEMP/public-cache"
    assert saved("", private) == saved("ci.cache-private = true", public) == "TEMP/cache"


@pytest.mark.parametrize(
    ("config", "private", "saved"),
    [
        ("", False, True),
        (STEP, False, True),
        (f"{STEP}[steps.test]\nkind = 'pytest'\nneeds = ['build']", False, False),
        ("ci.git-token = 'TOKEN'", False, False),
        ("ci.git-token = 'TOKEN'", True, True),
        ("ci.git-token = 'TOKEN'\nci.cache-private = true", False, True),
    ],
)
def test_the_names_of_tests_that_may_be_private_stay_out_of_a_public_cache(offline, config, private, saved):
    gate = written(offline, config, steps="")["jobs"]["gate"]
    context = {
        "github": {"event_name": "push", "event": {"repository": {"private": private}}},
        "needs": {"plan": {"outputs": {"test": "x"}}},
        "steps": {"verdict": {"outcome": "success"}},
    }
    assert saved_by(gate, context) == ({"test-durations.json", "history"} if saved else set())


def saved_by(gate, context):
    saves = [each for each in gate["steps"] if "cache/save" in each.get("uses", "") and value_of(each["if"], context)]
    return {each["with"]["path"].rpartition("/")[2] for each in saves} - {"verdict"}


def test_a_failing_gate_saves_a_branchs_history_and_a_pull_requests_failed_tests(offline):
    gate = written(offline, "")["jobs"]["gate"]
    failed = {"needs": {"plan": {"outputs": {"test": "x"}}}, "steps": {"verdict": {"outcome": "skipped"}}}
    assert saved_by(gate, failed | {"github": github("push")}) == {"history"}
    assert saved_by(gate, failed | {"github": github("pull_request")}) == {"test-durations.json"}
    assert gate["steps"][0]["with"]["fetch-depth"] == 0
    assert '--history "$RUNNER_TEMP/history/' in step(gate, "Merge")["run"]


def test_a_fork_stays_off_the_projects_runners_unless_a_label_names_its_commit(offline):
    jobs = written(offline, CHOICES["runner"][2])["jobs"]
    own = {"group": "big", "labels": ["x64"]}
    for details, runner in [
        ({"fork": False}, own),
        ({}, "ubuntu-latest"),
        ({"attempt": 2}, "ubuntu-latest"),
        ({"added": f"approved-{HEAD}"}, own),
        ({"labels": [f"approved-{HEAD}"], "added": "bug"}, own),
        ({"added": f"approved-{'b' * 40}"}, "ubuntu-latest"),
        ({"labels": [f"approved-{'b' * 40}"]}, "ubuntu-latest"),
        ({"added": f"approved-{HEAD[:7]}"}, "ubuntu-latest"),
    ]:
        context = {"github": github("pull_request", **{"fork": True, **details})}
        assert [value_of(jobs[job]["runs-on"], context) for job in ("plan", "gate")] == [runner, runner]
        assert bool(expand(step(jobs["plan"], "Resolve")["env"], context)["UNAPPROVED"]) == (runner != own)


def test_labels_and_a_manual_runs_words_reach_the_plan_as_text(offline):
    workflow = written(offline, CHOICES["labels"][1])
    plan, inputs = step(workflow["jobs"]["plan"], "Resolve"), {"sessions": "a  *", "options": "x=$(y)"}
    env = expand(plan["env"], {"github": github("pull_request", labels=["bug", "it's: all"]), "inputs": inputs})
    script = plan["run"].replace("exec nox", "printf '%s\\n'")
    words = subprocess.check_output(["bash", "-ec", script], env=env, cwd=offline.root, text=True).splitlines()
    assert words[4:-4] == ["pull-request", "--session=a", "--session=*", "--set=x=$(y)", "--label=it's: all"]
    for added, cancels in {None: True, "ci/gpu": True, f"approved-{HEAD}": True, "bug": False}.items():
        run = {"github": github("pull_request", added=added)}
        assert value_of(workflow["concurrency"]["cancel-in-progress"], run) == cancels


@pytest.mark.parametrize(
    ("change", "stops"),
    [
        ("ci.flags = ['--no-cache']", False),
        ("ci.labels.new = {}", True),
        ("ci.pull-request.approve-forks = true", True),
        ("steps.sdist = { once = true, run = 'true' }\nsteps.use = { needs = ['sdist'], run = 'true' }", True),
        (f"ci.nightly = {{ cron = '0 3 * * *', sessions = 'publish' }}\n{PUBLISH}", True),
    ],
)
def test_a_workflow_that_would_miss_a_label_an_approval_or_a_job_stops(offline, tmp_path, change, stops):
    labels, forks = """ci.labels."it's é" = {}""", "ci.pull-request.approve-forks = false"
    check = step(written(offline, f"{labels}\n{forks}")["jobs"]["plan"], "Stop")
    offline.configure("\n".join([labels, change, "" if "forks" in change else forks, STEP]))
    call(offline, "matrix", "--event=nightly", env={"GITHUB_OUTPUT": str(file := tmp_path / "outputs")})
    outputs = dict(line.split("=", 1) for line in file.read_text().splitlines())
    assert value_of(check["if"], {"steps": {"matrix": {"outputs": outputs}}}) == stops


def test_a_step_that_only_a_manual_run_names_has_its_stage(offline):
    soak = "steps.soak = { kind = 'pytest', default = false, needs = ['test'], shards = 2 }"
    assert "finish" in written(offline, "steps.test.kind = 'pytest'", steps=soak)["jobs"]
    assert matrix(offline, "--session=soak-cpu")["finish"]


def test_two_projects_share_no_name_group_gate_or_file(offline):
    first = written(offline, "", {"other/pipeline.toml": STEP})
    assert "another project's" in call(offline, "workflow", "--config", "other", expect=2)
    offline.write({"other/pipeline.toml": f"ci.name = 'other'\n{STEP}"})
    assert "`other gate`" in call(offline, "workflow", "--config", "other")
    second = yaml.safe_load((offline.root / ".github/workflows/other.yml").read_text())
    assert [each["jobs"]["gate"]["name"] for each in (first, second)] == ["gate", "other gate"]
    assert first["name"] != second["name"]
    assert first["concurrency"] != second["concurrency"]
    assert first[True]["push"]["branches"] == ["main", "master"]  # YAML reads `on` as true.


def test_an_edit_by_hand_is_kept_unless_forced(offline):
    written(offline, "")
    original = (file := offline.root / FILE).read_text()
    file.write_text(edited := original.replace("360", "30"))
    refusal = call(offline, "workflow", expect=2)
    assert "-    timeout-minutes: 30" in refusal
    assert "move it into a template" in refusal
    assert file.read_text() == edited
    call(offline, "workflow", "--force")
    backup = offline.root / f"{FILE}.~1~"
    assert (file.read_text(), backup.read_text()) == (original, edited)
    backup.rename(other := offline.root / "notes")
    other.write_text("mine")
    call(offline, "workflow", "--force", "--output", str(other))
    assert (offline.root / "notes.~1~").read_text() == "mine"

    file.write_bytes(b"\xef\xbb\xbf" + original.replace("\n", "\r\n").encode())
    offline.configure(f"ci.timeout-minutes = 30\n{STEP}")
    call(offline, "workflow")
    assert "timeout-minutes: 30" in file.read_text()
    assert list(file.parent.iterdir()) == [file]


def test_a_file_of_the_first_release_is_kept_as_a_backup_and_the_difference_shown(offline):
    old = "# Written by `pipeline workflow`.\n"
    old += "# Change [ci] in the configuration and run that again: edits here are lost.\n"
    offline.configure(STEP, {"noxfile.py": "", FILE: f"{old}name: mine\n"})
    assert "-name: mine" in call(offline, "workflow")
    assert (offline.root / f"{FILE}.~1~").read_text() == f"{old}name: mine\n"
    call(offline, "workflow", "--check")


def test_the_default_install_is_where_this_copy_came_from(tmp_path):
    def source(url, **more):
        return own_source.from_origin({"url": url, **more}, tmp_path / "project")

    vcs = {"vcs": "git", "commit_id": "a" * 40}
    assert source("https://me:token@example.invalid/x", vcs_info=vcs) == f"git+https://example.invalid/x@{'a' * 40}"
    assert source("https://example.invalid/x.whl") == "https://example.invalid/x.whl"
    commit(tmp_path / "project", {"tools/x/pyproject.toml": ""})
    assert source((tmp_path / "project/tools/x").as_uri()) == "./tools/x"
    head = commit(clone := tmp_path / "clone")
    assert own_source.is_local(source(clone.as_uri()))
    git(clone, "remote", "add", "origin", "git@example.invalid:owner/x.git")
    assert source(clone.as_uri()) == f"git+ssh://git@example.invalid/owner/x.git@{head}"


def test_this_repositorys_own_is_current(offline):
    assert "up to date" in call(offline, "workflow", "--check", "--config", REPOSITORY / "examples/tinyops")
    lint(REPOSITORY / FILE)


def test_check_fails_on_a_stale_one(offline):
    commit(offline.configure(STEP, {"noxfile.py": ""}).root)
    assert "is missing" in call(offline, "workflow", "--check", expect=1)
    call(offline, "workflow")
    offline.write({FILE: (offline.root / FILE).read_bytes().replace(b"\n", b"\r\n")})
    call(offline, "workflow", "--check")
    offline.configure(STEP.replace("TOKEN", "OTHER"))
    assert "+          OTHER:" in call(offline, "workflow", "--check", expect=1)
    assert "TOKEN" in (offline.root / FILE).read_text()


def test_it_overwrites_no_workflow_of_the_users_and_holds_no_expression_of_theirs(offline):
    offline.configure(STEP, {"noxfile.py": "", FILE: "name: mine\n"})
    assert "was not written by this command" in call(offline, "workflow", expect=2)
    assert (offline.root / FILE).read_text() == "name: mine\n"
    offline.configure('[ci]\ninstall = "${{ github.head_ref }}"')
    assert "plain text" in call(offline, "workflow", "-o", "other.yml", expect=2)
