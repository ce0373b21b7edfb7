import itertools
import json
import tarfile

import pytest

from pipeline.common.host_values import secrets_in_urls
from pipeline.common.masking import Masker, credentials, mask_urls
from pipeline.storage.outgoing import Outgoing
from pipeline.storage.run_folders import read_record
from pipeline.storage.store import Store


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


@pytest.mark.parametrize(
    ("secret", "password"),
    [
        ("DB_USER=deployer\r\nexport DB_PASSWORD=sunflower2024! # rotated\r\n", "sunflower2024!"),
        ("# token rotated\nSIGNING=Sunflower2024!\nTOKEN_TYPE=Bearer", "Sunflower2024!"),
        ("machine localhost login deployer password marmalade-77 account x", "marmalade-77"),
        ("[pypi]\nusername = deployer\npassword = my cat is big", "my cat is big"),
        ('{"user":"deployer","dbPassword":"mar;malade","token_uri":"https://localhost/x"}', "mar;malade"),
        ("<user>deployer</user><password>marmalade-77</password>", "marmalade-77"),
        ("Server=localhost;Pwd=marmalade-77;User=deployer", "marmalade-77"),
        ("localhost:5432:*:deployer:marmalade-77", "marmalade-77"),
        ("deployer:porcupine-31", "porcupine-31"),
    ],
)
def test_a_chosen_password_inside_a_secret_counts_by_itself(secret, password):
    masker, public = Masker([secret]), "deployer Bearer rotated https://localhost/x"
    assert masker(f"{password} {public}") == f"*** {public}"
    assert password.encode() in masker.search_terms()


@pytest.mark.parametrize(
    "key", ["q8Zr4Lm2Xv9Tb7Kd3Wn6Yp1Hs5Gc0FjA7eU2", "3f9c2ab7d04e81c65b9a", "q8Zr4Lm2Xv9T-b7Kd3Wn6Y"]
)
def test_a_token_is_found_in_pieces_and_in_wide_characters(tmp_path, key):
    def found(data):
        (tmp_path / "file").write_bytes(data)
        return Outgoing(Masker([f"github_pat_{key}"]), Store(tmp_path / "cache")).holds_secret(tmp_path / "file")

    for size, shift in itertools.product((8, 16), range(16)):
        text = f"{' ' * shift}github_pat_{key}".encode()
        assert found(b"\x48\x89\x45\xd0\x48\xb8".join(text[at : at + size] for at in range(0, len(text), size)))
    assert all(found(key[:-2].encode(wide)) for wide in ("utf-16-le", "utf-16-be", "utf-32-le"))
    assert not found(f"github_pat_{key[::-1]} {key[-24:][3:12]}".encode())


@pytest.mark.parametrize("name", ["pwd", "code", "x"])
def test_a_generated_parameter_is_secret_under_any_name(name):
    public = (
        f"v=2.7.0%2Bcu128&at={'3f9c2ab7d0' * 4}&c=3f9c2ab7d04e&md5={'3f9c2ab7' * 4}&f=ResNet50v2&t=20300101T000000Z"
    )
    for value in ("Pd2Mn5Bv8Cx1Zl4Kj7Hg", "3f9c2ab7d04e81c65b9a"):
        assert set(secrets_in_urls(f"https://host/m?{public}&{name}={value}")) == {value}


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
