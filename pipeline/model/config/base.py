"""The value types and base classes of pipeline.toml's tables."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pipeline.common.errors import ConfigError
from pipeline.common.registry import KINDS

# A type with a `title` has other spellings, such as "4g" for a size. decode.py converts them.
Scalar = bool | int | str
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Size = Annotated[int, Meta(ge=1, title="size")]
"""Bytes. The file may also say "512m" or "4 GB"."""
Duration = Annotated[int, Meta(ge=1, title="duration")]
"""Seconds. The file may also say "12h" or "1d"."""
Version = Annotated[str, Meta(title="version")]
Arch = Annotated[str, Meta(title="architecture")]
RelativePath = Annotated[str, Meta(title="relative path")]
"""A path or glob that may not leave the folder it is relative to."""
AxisValue = Annotated[Any, Meta(title="axis value")]
"""A value, a list or a table. A number with a point is kept as it was written, so 3.10 stays "3.10"."""
ONE_OR_MANY = Meta(title="one or many")
OneOrMany = Annotated[tuple[str, ...], ONE_OR_MANY]


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A table of pipeline.toml. A ValueError from `__post_init__` is reported with the table's name.

    msgspec does not inherit `frozen` or `kw_only`, so each subclass repeats them.
    """


class Image(Table, frozen=True, kw_only=True):
    """What goes into a container image."""

    base: str | None = None
    template: RelativePath | None = None
    packages: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    requirements: tuple[RelativePath, ...] = ()
    index_url: str | None = None
    extra_index_url: OneOrMany = ()
    find_links: tuple[str, ...] = ()
    pre: bool | None = None
    refresh: Duration | None = None


class Tools(Table, frozen=True, kw_only=True):
    """Packages that one step adds on top of its target's image. Other steps do not get them."""

    packages: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()


class Step(Table, frozen=True, kw_only=True, tag_field="kind"):
    """The keys that every kind of step has, and all that the core asks of a kind."""

    MODULE: ClassVar[str] = "step"
    """The module of the kind's package that has `run(context)`. It is imported only when needed."""
    FLAGS: ClassVar[tuple[str, ...]] = ()
    """The fields of `Selection` that this kind reads."""
    COMPILES: ClassVar[bool] = False
    """Whether its commands are watched, so that its result has a build record."""
    BUILDS: ClassVar[str | None] = None
    """The suffix of the distribution that it is run for. A release takes those files, or else its wheels."""
    ONLY_DOWNLOADS: ClassVar[bool] = False
    """Whether it is taken to use the network only for downloads, so that its result may be cached all the same."""
    RUNS_TESTS: ClassVar[bool] = False
    """Whether it tests the wheels that it installs, and reports a `Suite`."""
    CHECKS_FILES: ClassVar[bool] = False
    """Whether it checks each file of the steps that it needs."""
    ANY_WORD_NAMES_A_TEST: ClassVar[bool] = False
    PUBLISHES: ClassVar[bool] = False
    """Whether it runs on the host, with a `Release`. Neither `ci-*` nor a glob starts it, and it is never cached."""
    INTERACTIVE: ClassVar[bool] = False
    """Whether a shell opens in its workspace once the run has ended."""

    description: str | None = None
    needs: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    image: Tools = Tools()

    inputs: tuple[RelativePath, ...] | None = None
    sources: tuple[str, ...] | None = None
    downloads: tuple[str, ...] | None = None
    options: tuple[str, ...] | None = None
    git: bool = False

    workdir: RelativePath | None = None
    outputs: tuple[RelativePath, ...] = ()
    keep: tuple[RelativePath, ...] = ()
    fail_if_dirty: bool = False

    when: str | None = None
    default: bool = True
    once: bool = False
    shared_across: OneOrMany = ()
    cache: bool | None = None

    env: dict[str, Scalar] = {}
    pass_env: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    secret_files: tuple[str, ...] = ()
    mounts: dict[str, str] = {}
    caches: dict[str, str] = {}

    network: bool | str = False
    proxy: bool | str = True
    """For this and `network`, a string is a condition like `when`. Planning replaces it by its value."""
    gpus: Count = 0
    cpus: Positive | None = None
    timeout: Seconds | None = None
    memory: Size | None = None
    runtime: str | None = None
    runs_on: OneOrMany = ()

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def package(self) -> str:
        """The kind's package, such as `pipeline.steps.wheel`."""
        return type(self).__module__.rpartition(".")[0]

    def module(self) -> ModuleType:
        return import_module(f"{self.package}.{self.MODULE}")

    def call_run(self, context: object) -> None:
        """Calls the kind's `run`. One that exits, or returns a coroutine or a verdict, has shown no pass."""
        advice = "It must do its work, and then return nothing or raise WorkFailed."
        try:
            returned = self.module().run(context)
        except SystemExit as error:
            raise ConfigError(f"`run` of the kind {self.kind!r} raised {error!r}. {advice}") from None
        if returned is not None:
            raise ConfigError(f"`run` of the kind {self.kind!r} returned {returned!r}. {advice}")

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        """The settings as the running step gets them. A kind with templates or conditions evaluates them here.

        Keys that only schedule the step are cleared, and so are those that choose its other inputs, such as its files.
        """
        scheduling = ("description", "when", "default", "cache", "runs_on", "cpus", "timeout", "memory")
        choosing = ("inputs", "sources", "downloads", "options", "mounts", "env", "shared_across", "runtime")
        return replace(self, **{name: getattr(Step(), name) for name in (*scheduling, *choosing)})

    def passes(self, variable: str) -> bool:
        """Whether `pass-env` covers it. A glob leaves out the variables that would misdirect the step's container."""
        if variable in ("PATH", "HOME", "USER", "LOGNAME", "PWD") or variable.startswith("PIPELINE_"):
            return variable in self.pass_env
        return variable.isidentifier() and any(fnmatchcase(variable, pattern) for pattern in self.pass_env)

    def optional_inputs(self) -> tuple[str, ...]:
        """The entries of `inputs` that need not exist."""
        return ()

    def own_files(self) -> tuple[str, ...]:
        """The project's files that it sees whatever `inputs` says, if they exist. `evaluated` renders their names."""
        return ()

    def sdist_step(self) -> str | None:
        """The needed step whose sdist this one sees, unpacked, in place of the project's files."""
        return None

    def implied_steps(self, name: str, steps: Mapping[str, "Step"]) -> Mapping[str, "Step"]:
        """The steps that this one, named `name`, adds to the configuration's or puts in their place."""
        return {}

    def is_trial(self) -> bool:
        """Whether its wheel only shows that an sdist builds. A release waits for it, and takes nothing from it."""
        return False

    def trial_of(self) -> str | None:
        """For a trial: the step that builds the same wheel from the project's files."""
        return None

    def optional_files(self) -> tuple[str, ...]:
        """For a kind that publishes: globs of the files that only some of a project's wheels need have."""
        return ()

    def package_folder(self) -> str | None:
        """For a kind that builds an sdist: the package's folder, relative to the step's workdir."""
        return None

    def wheel_name(self) -> tuple[str | None, object] | None:
        """The local version of its wheel, and its other keys that may change the file's name. None if it cannot say."""
        return None

    def host_paths(self) -> tuple[str, ...]:
        """The files of this machine that it reads, apart from its mounts."""
        return ()

    def plugin_packages(self) -> tuple[str | None, ...]:
        """The packages whose code runs in it, for the cache key. None stands for ours."""
        return () if self.INTERACTIVE else (KINDS.package_of(self.kind),)

    def shard_count(self) -> int:
        return 1

    def measures_coverage(self) -> bool:
        return False

    def durations_file(self) -> str | None:
        return None

    def uploads(self) -> bool:
        return self.PUBLISHES

    def user_variables(self) -> list[str]:
        """The variables with the user names of its logins. Its CI job gets them, but they are not masked."""
        return []

    def writes_to_repository(self) -> bool:
        """Whether its CI job needs that permission."""
        return False

    def script(self) -> str:
        """The user's bash script, where that is all that the step runs."""
        return ""

    def tools(self) -> Tools:
        """What this step needs beyond the target's image. A kind adds its own tools here."""
        return self.image

    def uses_gpus(self) -> bool:
        """Whether any part of it asks for a GPU, on a target that has them."""
        return self.gpus > 0

    def installs(self) -> tuple[str, ...]:
        """The steps whose wheels are installed before this one runs."""
        return self.install

    def isolated(self) -> bool:
        """Whether wheels go into an environment that sees none of the image's Python packages."""
        return False

    def image_packages(self) -> tuple[str, ...]:
        """The image's Python packages that stay visible in an isolated environment."""
        return ()

    def has_build_requirements(self) -> bool:
        """Whether the step learns which Python packages it needs only while it runs, as a wheel build does."""
        return self.BUILDS is not None
