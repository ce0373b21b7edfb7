import base64
import gzip
import json
import random
import string
from urllib.parse import quote

import pytest

from pipeline.common.masking import MaskedLines, Masker
from tests.support.inprocess import call
from tests.support.projects import commit

TOKEN = "tok_9fQ2mX7vLp4Zr8Kd1Wn6Hs3Ty5Bc0Ja"
KEY = '{\n  "key": "Vq3nZ8xT1mKd7LpR2sYw"\n}\n'


def leaks(secret, *folders):
    """The files that hold the secret, or a good part of it."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if any(secret[at : at + 10].encode() in data for at in range(len(secret) - 9)):
            found.append(path)
    return found


def test_a_secret_reaches_its_step_alone_and_is_stored_nowhere(project, tmp_path):
    (key := tmp_path / "key.json").write_text(KEY)
    config = """
        [steps.loud]
        secrets = ["TOKEN", "UNSET"]
        secret-files = ["KEY"]
        run = '''
        echo "length ${#TOKEN}, key $(wc -l <"$KEY"), unset ${UNSET-absent}"
        printf %s "${TOKEN:0:5}"; sleep 0.1; echo "${TOKEN:5}" >&2
        fold -w 4 <<<"$TOKEN"
        echo "first ${TOKEN:0:17} and second ${TOKEN:17}"
        cat "$KEY"
        echo https://someone:pass-in-url@example.invalid/x
        '''
        [steps.other]
        run = 'echo "other has ${TOKEN-no token} and ${KEY-no key}"'
        [steps.test]
        kind = "pytest"
        secrets = ["TOKEN"]
    """
    test = "import os\ndef test_it():\n    print(os.environ['TOKEN'])\n    assert os.environ['TOKEN'] + 'x' * 9 == ''\n"
    commit(project.configure(config, {"test_it.py": test}).root)
    env = {"TOKEN": TOKEN, "KEY": str(key), "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project.cache / "md")}
    ran = project.run("ci-cpu", "--keep-going", "--export", project.cache / "export", env=env, expect=1)
    assert f"length {len(TOKEN)}, key 3, unset absent" in ran.output
    assert "other has no token and no key" in ran.output
    assert "first *** and second ***" in ran.output
    assert "https://***@example.invalid/x" in ran.output
    assert "tok_" not in ran.output
    (project.cache / "console").write_text(ran.output)
    assert {"repro.tar.gz", "report.html", "junit.xml"} <= {path.name for path in ran.folder.iterdir()}
    for secret in (TOKEN, "Vq3nZ8xT1mKd7LpR2sYw"):
        assert leaks(secret, ran.folder, project.cache, project.root / ".pipeline/out") == []


@pytest.mark.slow
@pytest.mark.each_engine
def test_a_secret_in_results_fails_the_step_and_one_in_a_file_is_masked_in_the_bundle(project):
    step = """[steps.build]\nsecrets = ["TOKEN"]\nrun = 'echo "$TOKEN" >"$PIPELINE_OUT/settings"'"""
    ran = project.configure(step, {".env": f"TOKEN={TOKEN}\n"}).run("build-cpu", env={"TOKEN": TOKEN}, expect=1)
    assert "wrote a secret into its results" in ran.step("build-cpu")["reason"]
    assert leaks(TOKEN, ran.folder, project.out("build")) == []
    assert "a secret is masked in project/.env" in project.pipeline("repro", expect=1).output


def test_what_cannot_be_kept_secret_is_refused(project):
    project.configure('[steps.build]\nsecrets = ["PIN"]\nsecret-files = ["KEY"]\nrun = "true"', {"key.json": KEY})
    assert "too few to mask" in project.run("build-cpu", env={"PIN": "123"}, expect=2).output
    assert "would reach every step" in call(project, "run", "build-cpu", env={"KEY": "key.json"}, expect=2)


@pytest.mark.parametrize("seed", range(30))
def test_no_way_of_cutting_the_stream_shows_a_secret(seed):
    chance = random.Random(seed)
    secret = "".join(chance.choices(string.ascii_letters + "é/+", k=chance.randint(6, 40)))
    wrapped = "".join(char + "\n" * (chance.random() < 0.2) for char in secret[:-1]) + secret[-1]
    data, shown = f"1 {secret} 2\n3 {wrapped} 4\n".encode(), []
    lines = MaskedLines(Masker([secret]), shown.append)
    while data:
        size = chance.randint(1, 9)
        lines.feed(data[:size])
        data = data[size:]
    lines.close()
    assert "".join(shown) == "1 *** 2\n3 *** 4\n"


def test_encoded_forms_are_masked():
    mask = Masker([secret := 'p@ss "word" /9fQ2mX7vLp'])
    assert mask(quote(secret, safe="")) == "***"
    assert mask(json.dumps(secret)) == '"***"'
    for user in ("a:", "ab:", "abc:"):
        assert len(mask(base64.b64encode((user + secret).encode()).decode()).replace("***", "")) <= 12
