import json
import tarfile

import pytest

from pipeline.common.masking import Masker, credentials, mask_urls
from pipeline.storage.run_folders import read_record


@pytest.mark.parametrize(
    ("url", "secrets", "shown"),
    [
        ("ssh://build@host/x", set(), "ssh://build@host/x"),
        ("git+ssh://first.last:@host/x", set(), "git+ssh://first.last:@host/x"),
        ("build@host:x.git", set(), "build@host:x.git"),
        ("ssh://build:hunter22@host", {"hunter22"}, "ssh://***@host"),
        ("https://user:pass@host", {"pass"}, "https://***@host"),
        ("git+https://a-token@host", {"a-token"}, "git+https://***@host"),
        ("https://a-token:@host", {"a-token"}, "https://***@host"),
        ("socks5://user:p%40ssword@host", {"p%40ssword", "p@ssword"}, "socks5://***@host"),
    ],
)
def test_what_is_secret_in_a_url(url, secrets, shown):
    assert (set(credentials(url)), mask_urls(url)) == (secrets, shown)


def test_a_short_password_is_masked_as_a_word_and_in_a_file_only_in_its_url():
    masker = Masker(credentials("https://user:pass@host"))
    assert masker("3 passed with pass") == "3 passed with ***"
    assert b"pass" not in masker.replacements()
    assert masker.replacements()[b":pass@"] == b":***@"


def test_a_tests_name_is_kept_and_its_parameters_are_masked():
    mask = Masker(["deploy", "tok_9fQ2mX7vLp4Z"]).in_test_id
    assert mask("deploy/test_deploy.py::test_deploy[deploy]") == "deploy/test_deploy.py::test_deploy[***]"
    assert mask("deploy_with_tok_9fQ2mX7vLp4Z") == "deploy_with_***"


def stored(project):
    folder = project.root / ".pipeline/runs/latest"
    with tarfile.open(folder / "repro.tar.gz") as bundle:
        manifest = json.load(bundle.extractfile(next(name for name in bundle.getnames() if name.endswith(".json"))))
    return folder, read_record(folder / "run.json"), json.loads((folder / "plan.json").read_text()), manifest


@pytest.mark.parametrize("url", ["ssh://build@host.invalid/x", "https://user:pass@host.invalid/x", "https://build@h/x"])
def test_a_url_changes_no_name_or_status(offline, run, url):
    steps = '[steps.build]\nsources = []\nrun = "true"\n[steps.bad]\nsources = []\nneeds = ["build"]\nrun = "false"'
    run(offline.configure(f'[sources.up]\nurl = "{url}"\n{steps}'), "ci-cpu")
    _, record, plan, manifest = stored(offline)
    assert [(step.name, step.status) for step in record.steps[1:]] == [("build", "passed"), ("bad", "failed")]
    assert plan["jobs"][0]["env"]["PIPELINE_BUILD"] == "/pipeline/build"
    assert "user:pass" not in json.dumps([plan, manifest])


@pytest.mark.parametrize("secret", ["passed", "failed", "deploy", "pipeline", "target", "deploy-cpu"])
def test_a_secret_that_equals_a_name_breaks_no_record_and_leaks_in_no_text(offline, run, monkeypatch, secret):
    monkeypatch.setenv("TOKEN", secret)
    offline.configure(f"""
        [steps.deploy]
        run = "true"
        [steps.bad]
        needs = ["deploy"]
        secrets = ["TOKEN"]
        env.COPY = "{secret}"
        run = 'echo "it is $TOKEN."; false'
    """)
    run(offline, "bad-cpu")
    folder, record, plan, manifest = stored(offline)
    assert [(step.name, step.status) for step in record.steps[1:]] == [("deploy", "passed"), ("bad", "failed")]
    assert record.steps[-1].reason.endswith("it is ***.")
    assert (folder / record.steps[-1].log).read_text() == "it is ***.\n"
    for job in (plan["jobs"][-1], manifest["plan"]["jobs"][-1]):
        assert (job["needs"], job["env"]["COPY"]) == (["deploy"], "***")
        assert job["env"]["PIPELINE_STEP_DEPLOY"] == "/pipeline/steps/deploy"


def test_a_test_step_whose_name_is_its_secret(offline, run, monkeypatch):
    monkeypatch.setenv("TOKEN", "verify")
    offline.configure('[steps.verify]\nkind = "scripts"\nsecrets = ["TOKEN"]\nscripts.one.run = "true"')
    assert run(offline, "verify-cpu")["verify"].status == "passed"


def test_a_secret_in_a_login_file_fails_the_step(offline, run, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-made-up-token")
    offline.configure("[steps.login]\nsecrets = ['TOKEN']\nrun = 'echo user:$TOKEN | base64 >$PIPELINE_OUT/auth'")
    assert "it wrote a secret into its results" in run(offline, "login-cpu")["login"].reason
