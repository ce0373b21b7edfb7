"""The value types and base classes of pipeline.toml's tables."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

# A type with a `title` has other spellings, such as "4g" for a size. decode.py converts them.
Scalar = bool | int | str
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
Size = Annotated[int, Meta(ge=1, title="size")]
"""Bytes. The file may also say "512m" or "4 GB"."""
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


class Tools(Table, frozen=True, kw_only=True):
    """Packages that one step adds on top of its target's image. Other steps do not get them."""

    packages: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()


class Step(Table, frozen=True, kw_only=True, tag_field="kind"):
    """The keys that every kind of step has."""

    MODULE: ClassVar[str] = "step"
    """The module of the kind's package that has `run(context)`. It is imported only when needed."""
    FLAGS: ClassVar[tuple[str, ...]] = ()
    """The fields of `Selection` that this kind reads."""
    COMPILES: ClassVar[bool] = False
    """Whether its commands are watched, so that its result has a build record."""
    ONLY_BY_NAME: ClassVar[bool] = False
    """Whether `ci-*` and globs leave out this kind, and the steps that need it."""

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

    network: bool | str = False
    proxy: bool | str = True
    """For this and `network`, a string is a condition like `when`. Planning replaces it by its value."""
    gpus: Count = 0
    cpus: Positive | None = None
    timeout: Seconds | None = None
    memory: Size | None = None
    runs_on: OneOrMany = ()

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def package(self) -> str:
        """The kind's package, such as `pipeline.steps.wheel`."""
        return type(self).__module__.rpartition(".")[0]

    def evaluated(self, render: Callable[[Scalar], str], holds: Callable[[str], bool]) -> Self:
        """The settings as the running step gets them. A kind with templates or conditions evaluates them here.

        Keys that only schedule the step are cleared, and so are those that choose its other inputs, such as its files.
        """
        scheduling = ("description", "when", "default", "cache", "runs_on", "cpus", "timeout", "memory")
        choosing = ("inputs", "sources", "downloads", "options", "mounts", "env", "shared_across")
        return replace(self, **{name: getattr(Step(), name) for name in (*scheduling, *choosing)})

    def passes(self, variable: str) -> bool:
        """Whether `pass-env` covers it. A glob leaves out the variables that would misdirect the step's container."""
        if variable in ("PATH", "HOME", "USER", "LOGNAME", "PWD") or variable.startswith("PIPELINE_"):
            return variable in self.pass_env
        return variable.isidentifier() and any(fnmatchcase(variable, pattern) for pattern in self.pass_env)

    def optional_inputs(self) -> tuple[str, ...]:
        """The entries of `inputs` that need not exist."""
        return ()

    def sdist_step(self) -> str | None:
        """The needed step whose sdist this one sees, unpacked, in place of the project's files."""
        return None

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
        return False
