import json
import tomllib

import jsonschema
import pytest

from pipeline.planning.loading import load
from tests.support.inprocess import call
from tests.support.projects import REPOSITORY

STEP = '[steps.build]\nrun = "true"\n'
CUDA = '[targets.cpu]\ndevice = "cuda"\n'


@pytest.mark.parametrize(
    ("text", "key", "problem"),
    [
        ("[imge]", "imge", "Did you mean 'image'?"),
        (STEP + "timout = 3", "steps.build.timout", "Did you mean 'timeout'?"),
        (STEP + "pass_env = []", "steps.build.pass_env", "Did you mean 'pass-env'?"),
        (STEP + 'kind = "pytst"', "steps.build.kind", "Did you mean 'pytest'?"),
        (STEP + 'needs = "other"', "steps.build.needs", 'expected a list, found "other"'),
        (STEP + "gpus = true", "steps.build.gpus", "expected a whole number"),
        (STEP + "gpus = -1", "steps.build.gpus", ">= 0"),
        (STEP + "env = { A = [1] }", "steps.build.env.A", "expected true or false or a whole number or a string"),
        (STEP + 'env = { "A B" = 1 }', "steps.build.env", "'A B' is not valid"),
        (STEP + 'memory = "lots"', "steps.build.memory", "not a size"),
        (STEP + "memory = 512", "steps.build.memory", "Give a unit"),
        (STEP + 'keep = ["../x"]', "steps.build.keep[0]", "relative path"),
        (STEP + 'needs = ["biuld"]', "steps.build.needs", "unknown step 'biuld'. Did you mean 'build'?"),
        (STEP + 'options = ["debug"]', "steps.build.options", "unknown option 'debug'"),
        (STEP + 'when = "options.debgu"\n[options]\ndebug = true', "steps.build.when", "Did you mean 'debug'?"),
        (STEP + 'when = "device =="', "steps.build.when", "unexpected"),
        (STEP + 'env.A = "{{ devise }}"', "steps.build.env.A", "unknown name 'devise'"),
        (STEP + 'secrets = ["A"]\npass-env = ["A"]', "steps.build.secrets", "A is a secret"),
        (STEP + 'needs = ["b"]\n[steps.b]\nrun = ""\ninstall = ["build"]', "steps.build.needs", "build -> b -> build"),
        ("[steps.build]", "steps.build.run", "required"),
        ('[steps.ci]\nrun = ""', "steps.ci", "built-in stage"),
        ('[steps.a-b]\nrun = ""\n[steps.a_b]\nrun = ""', "steps", "the same variable name"),
        ('[steps.a]\nrun = ""\n[steps.a-b]\nrun = ""\n[targets.c]\n[targets.b-c]', "steps", "the same session to nox"),
        ('[targets."cuda-12.1"]\n[targets."cuda-12.10"]', "steps", "the same session to nox"),
        ("[targets.cpu]\npython = 3.10", "targets.cpu.python", 'TOML reads 3.10 as the number 3.1. Quote it: "3.10"'),
        ('[targets.cpu]\npython = "2.7"', "targets.cpu.python", "3.8 or newer"),
        ('[targets.cpu]\ndevice = "cudda"', "targets.cpu.device", "Did you mean 'cuda'?"),
        ("[targets.cpu]\narchs = [80]", "targets.cpu.archs", "no GPU architectures"),
        ("[targets.cpu]\noptions.debug = true", "targets.cpu.options", "unknown option"),
        ("[options]\na = true\n[targets.cpu]\noptions.a = 1", "targets.cpu.options.a", "same type"),
        (STEP + CUDA + 'archs = ["ampere"]', "targets.cpu.archs", "not a CUDA architecture"),
        (STEP + CUDA + 'toolkit = "10.2"', "targets.cpu.toolkit", "'10' is not available"),
        (STEP + CUDA + 'components = ["cubals"]', "targets.cpu.components", "Did you mean 'cublas'?"),
        ('[image]\npackages = ["a; rm -rf /"]', "image.packages", "one package per entry"),
        ('[image]\nbase = "debian\\nRUN x"', "image.base", "is not valid"),
        ('[image]\npip = ["a\\n--index-url x"]', "image.pip", "one requirement per entry"),
        ('[downloads.m]\nurl = "x"', "downloads.m.sha256", "required"),
        ('[downloads.m]\nurl = "x"\nsha256 = "abc"', "downloads.m.sha256", "matching"),
        (STEP + '[sources.s]\nurl = "x"\npatches = "nowhere"', "sources.s.patches", "does not exist"),
        (STEP + '[sources.s]\nurl = "x"\nref = "--upload-pack=x"', "sources.s.ref", "is not a full commit hash"),
        ("[steps.build\n", "", "line 1"),
    ],
)
def test_a_fault_exits_2_and_names_the_file_and_key(offline, text, key, problem):
    offline.write({"pipeline.toml": text})
    output = call(offline, "run", "build-cpu", "--dry-run", expect=2)
    assert f"pipeline.toml: {key}" in output
    assert problem in output


def test_spellings_of_an_architecture_are_one(offline):
    archs = '[80, "8.0", "sm_80", 8.0, "90a", "9.0a", "9.0+PTX", "12.0", "sm_100"]'
    offline.write({"pipeline.toml": f"{CUDA}archs = {archs}\ntoolkit = 12.8\npython = 3.12"})
    target = load(offline.root).config.targets["cpu"]
    assert (target.archs, target.toolkit, target.python) == (("80", "90a", "90+PTX", "120", "100"), "12.8", "3.12")


def test_a_file_saved_on_windows_is_the_same(offline):
    text = '[steps.build]\nrun = """\necho é\necho b\n"""\nmemory = "1.5 GB"\n'
    clean = load(offline.write({"pipeline.toml": text}).root).config
    offline.write({"pipeline.toml": text.replace("\n", "\r\n").encode("utf-8-sig")})
    assert load(offline.root).config == clean
    assert clean.steps["build"].memory == 3 << 29
    offline.write({"pipeline.toml": text.encode("utf-16")})
    assert "Save it as UTF-8" in call(offline, "run", "build-cpu", expect=2)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["biuld-cpu"], "Did you mean 'build-cpu'?"),
        (["build-cpu", "--set", "debgu=1"], "Did you mean 'debug'?"),
        (["build-cpu", "--set", "debug=maybe"], "expected true or false"),
        (["build-cpu", "--set", "debug"], "NAME=VALUE"),
        (["build-cpu", "--shard", "0/2"], "from 1 to N"),
        (["build-cpu", "--source", "x=."], "unknown source"),
        (["build-cpu", "--keep-goin"], "unknown arguments"),
        (["build-cpu", "--locked"], "there is no pipeline.lock"),
        (["gpu-cpu"], "gpu-cpu does not apply"),
    ],
)
def test_a_wrong_argument_exits_2(offline, arguments, problem):
    offline.configure(f'[options]\ndebug = false\n{STEP}[steps.gpu]\nrun = "true"\nwhen = "device == \'cuda\'"')
    assert problem in call(offline, "run", *arguments, expect=2)


def test_the_schema_takes_every_example_and_refuses_faults(offline):
    validator = jsonschema.Draft202012Validator(json.loads(call(offline, "schema")))
    examples = list(REPOSITORY.glob("examples/*/pipeline.toml"))
    assert examples
    natural = CUDA + 'archs = [80, 8.6]\nruns-on = "gpu"\n' + STEP + 'memory = "4g"'
    for text in (natural, *(example.read_text() for example in examples)):
        validator.validate(tomllib.loads(text))
    for text in (STEP + "timout = 3", STEP + 'gpus = "one"', "[steps.a]\nkind = 'pytst'"):
        assert not validator.is_valid(tomllib.loads(text))
