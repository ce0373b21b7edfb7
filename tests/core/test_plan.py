import msgspec
import pytest

from pipeline.imaging.recipe import recipe_digest
from pipeline.model.flags import Flags
from pipeline.model.plan import Plan
from pipeline.planning.facts import plan_project
from pipeline.planning.loading import load
from pipeline.storage.store import Store
from tests.support.inprocess import call

STEP = '[steps.build]\nrun = "make"\n'


def plan(offline, session="build-cpu", **flags):
    return plan_project(load(offline.root), [session], Flags(**flags), Store(offline.cache), print)


def recipe(offline, text, files=None):
    return plan(offline.write({"pipeline.toml": STEP + text, **(files or {})})).images["cpu"]


def test_a_dry_run_needs_no_engine_and_no_upstream(offline):
    output = call(offline.copy_example("tinyops"), "run", "ci-cuda", "--dry-run", "--set", "debug=on")
    assert "CUDAARCHS=80-real;90-real" in output
    assert "TORCH_CUDA_ARCH_LIST=8.0;9.0" in output
    assert "SKBUILD_CMAKE_BUILD_TYPE=Debug" in output
    assert "test-cuda: pytest; needs build; installs build; GPUs 1" in output
    assert not (offline.root / ".pipeline/runs").exists()


def test_a_plan_reads_back_whole(offline):
    made = plan(offline.copy_example("tinyops"), "ci-musa")
    assert msgspec.json.decode(msgspec.json.encode(made), type=Plan) == made


def test_musa_builds_on_the_vendors_image_with_its_flags(offline):
    made = plan(offline.copy_example("tinyops"), "build-musa")
    assert made.images["musa"].base == "mthreads/musa:rc4.3.0-devel-ubuntu22.04-amd64"
    assert 'ENV MUSA_HOME="/usr/local/musa"' in made.images["musa"].dockerfile
    env = made.jobs[0].env
    assert (env["TORCH_MUSA_ARCH_LIST"], env["MUSA_ARCH_FLAGS"]) == ("22", "--offload-arch=mp_22")


def test_ci_has_the_default_steps_and_skips_what_needs_a_step_that_does_not_apply(offline):
    offline.configure("""
        [steps.kernels]
        run = "a"
        when = "device == 'cuda'"
        [steps.bench]
        run = "b"
        needs = ["kernels"]
        [steps.docs]
        run = "c"
        default = false
        [steps.lint]
        run = "d"
        gpus = 2
    """)
    jobs = {job.name: job for job in plan(offline, "ci-cpu").jobs}
    assert [(name, bool(job.skip)) for name, job in jobs.items()] == [
        ("kernels", True),
        ("bench", True),
        ("lint", False),
    ]
    assert (jobs["lint"].gpus, jobs["lint"].cache) == (0, True)


def test_options_come_from_the_default_the_target_and_the_flag(offline):
    offline.configure("""
        [options]
        items = 1
        use-mkl = false
        name = "a"
        [targets.cpu]
        options = { items = 2, use-mkl = true }
        [steps.build]
        run = "make"
        options = ["name"]
        env.ALL = "{{ options.items }} {{ options.use_mkl | int }} {{ options['use-mkl'] }} {{ options.name }}"
    """)
    env = plan(offline, settings=[("name", "{{ 1 + 1 }} $(x)")]).jobs[0].env
    assert env["ALL"] == "2 1 true {{ 1 + 1 }} $(x)"
    assert [name for name in env if "OPTION" in name] == ["PIPELINE_OPTION_NAME"]


def test_everything_that_goes_into_an_image_changes_its_hash(offline):
    template = "{% extends device_template %}{% block extra %}\nCOPY tool.sh /\n{% endblock %}"
    own = '[image]\ntemplate = "t.j2"'
    variants = [
        ("", None),
        ('[image]\npackages = ["zip"]', None),
        ('[image]\npip = ["six"]', None),
        ('[image]\nbase = "other"', None),
        ('[image]\nindex-url = "https://example.invalid/simple"', None),
        ('[targets.cpu]\npython = "3.12"', None),
        ('[targets.cpu]\ndevice = "cuda"', None),
        ('[targets.cpu]\ndevice = "cuda"\ntoolkit = "12.8"', None),
        ('[targets.cpu]\ndevice = "cuda"\ncomponents = ["cudnn"]', None),
        ('[image]\nrequirements = ["r.txt"]', {"r.txt": "-r sub/s.txt", "sub/s.txt": "six==1"}),
        ('[image]\nrequirements = ["r.txt"]', {"sub/s.txt": "six==2"}),
        ('[image]\nfind-links = ["wheels"]', {"wheels/a.whl": "1"}),
        ('[image]\nfind-links = ["wheels"]', {"wheels/a.whl": "2"}),
        (own, {"t.j2": template, "tool.sh": "1"}),
        (own, {"tool.sh": "2"}),
    ]
    assert len({recipe_digest(recipe(offline, *variant)) for variant in variants}) == len(variants)


def test_how_a_requirements_file_was_saved_changes_nothing(offline):
    clean = recipe(offline, '[image]\nrequirements = ["r.txt"]', {"r.txt": "six==1\nidna\n"})
    saved = "# pinned\r\nsix==1  # why\r\n\r\n  idna".encode("utf-8-sig")
    assert recipe(offline, '[image]\nrequirements = ["r.txt"]', {"r.txt": saved}) == clean


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("RUN --mount=type=cache,target=/x true", "t.j2:4: RUN --mount"),
        ("COPY --chmod=755 t.j2 /", "t.j2:4: COPY --chmod"),
        ("RUN cat <<EOF > /x\nhello\nEOF", "t.j2:4: RUN cat <<EOF > /x: a heredoc"),
        ("FROM scratch", "t.j2:4: FROM scratch: set `base`"),
        ("ARG https_proxy", "t.j2:4: ARG https_proxy"),
        ("COPY nothing /", "copies 'nothing'"),
        ("{% if %}", "t.j2:4:"),
        ("{{ nothing }}", "'nothing' is undefined"),
    ],
)
def test_a_template_that_would_not_build_is_refused_by_line(offline, line, problem):
    template = (
        f"{{% extends device_template %}}\n{{% block extra %}}\nRUN echo $((1 << n)) <<<x\n{line}\n{{% endblock %}}"
    )
    offline.write({"pipeline.toml": STEP + '[image]\ntemplate = "t.j2"', "t.j2": template})
    assert problem in call(offline, "run", "build-cpu", "--dry-run", expect=2)


def test_a_requirement_with_a_password_is_refused_without_showing_it(offline):
    offline.write({"pipeline.toml": STEP + '[image]\npip = ["a @ https://me:hunter22@example.invalid/a.whl"]'})
    output = call(offline, "run", "build-cpu", "--dry-run", expect=2)
    assert "would be stored in the image" in output
    assert "hunter22" not in output


def test_a_long_chain_of_steps_that_install_all_before_them_is_planned(offline):
    """Following every path through it would never end."""
    names = [f"w{n}" for n in range(60)]
    offline.configure(
        "".join(f"[steps.{name}]\nrun = ''\ninstall = {names[:n][::-1]}\n" for n, name in enumerate(names))
    )
    assert plan(offline, "w59-cpu").jobs[-1].install == tuple(names[:-1])
