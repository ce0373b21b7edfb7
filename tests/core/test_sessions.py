OWN = """
import nox
import pipeline

@nox.session(python=False)
def {name}(session):
    session.log("my own session ran")

pipeline.register({arguments})
"""
CONFIG = '[steps.build]\nrun = "exit 7"\ndescription = "Compile it"\n'


def test_sessions_are_listed_with_descriptions_and_none_is_a_default(offline):
    offline.write({"pipeline.toml": CONFIG, "noxfile.py": OWN.format(name="lint", arguments="")})
    listing = offline.nox("-l").output
    for line in ("* lint", "- build-cpu -> Compile it (cpu)", "- ci-cpu -> Run every", "- shell-cpu ->", "- doctor ->"):
        assert line in listing
    bare = offline.nox()
    assert "my own session ran" in bare.output
    assert bare.record is None


def test_another_path_and_a_prefix(offline):
    noxfile = OWN.format(name="clean", arguments='"sub/ci.toml", prefix="x-"')
    offline.write({"sub/ci.toml": CONFIG, "noxfile.py": noxfile})
    output = offline.nox("-s", "x-build-cpu", "x-ci-cpu", "--", "--dry-run").output
    assert output.count("$ exit 7") == 2


def test_only_the_users_own_sessions_look_for_uv(offline, tmp_path):
    uv = tmp_path / "uv"
    uv.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\nexit 1\n")
    uv.chmod(0o755)
    offline.write({"pipeline.toml": CONFIG, "noxfile.py": OWN.format(name="lint", arguments="")})
    output = offline.nox("-s", "build-cpu", "--", "--dry-run", env={"UV": str(uv)}).output
    assert "uv" not in output.split()
    assert not (tmp_path / "asked").exists()
    offline.nox("-s", "lint", env={"UV": str(uv)})
    assert (tmp_path / "asked").exists()


def test_a_name_that_the_noxfile_has_is_refused(offline):
    offline.write({"pipeline.toml": CONFIG, "noxfile.py": OWN.format(name="clean", arguments="")})
    assert "'clean' collides" in offline.nox("-l", expect=2).output


def test_a_failure_fails_the_session_and_later_ones_still_run(project):
    project.configure(CONFIG, {"noxfile.py": OWN.format(name="lint", arguments="")})
    ran = project.nox("-s", "build-cpu", "lint", expect=1)
    assert "exited with code 7" in ran.output
    assert "my own session ran" in ran.output
    assert "urllib3" not in ran.output
