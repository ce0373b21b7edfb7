"""The analyze step of pipeline.toml. `pipeline analyze` fills in the same keys from its flags."""

import re
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr, replace

from pipeline.model.config.base import RelativePath, Step, Tools

READERS = ("llvmlite==0.50.0", "pydemumble==0.1.1")
"""What the analyser reads bitcode with. This llvmlite holds LLVM 22, which bounds `clang`."""


class AnalyzeStep(Step, frozen=True, kw_only=True, tag="analyze"):
    """Finds which operator calls which, from LLVM bitcode."""

    FLAGS = ("update_expected",)

    clang: Annotated[int, Meta(ge=14, le=22)] = 19
    run: str | None = None
    compile_commands: RelativePath | None = None
    files: tuple[RelativePath, ...] = ()
    objects: tuple[RelativePath, ...] = ()
    flags: tuple[str, ...] = ()
    remove_flags: tuple[str, ...] = ()

    registrations: tuple[str, ...] = (
        r"^torch::Library::_(def|impl)$",
        r"^c10::RegisterOperators::checkSchemaAndRegisterOp_$",
    )
    invocations: tuple[str, ...] = (r"^c10::Dispatcher::find(Schema|SchemaOrThrow|Op)$",)
    roots: tuple[str, ...] = (r"^torch::jit::",)
    namespaces: tuple[str, ...] = ()
    strict: bool = False
    partial_closure: bool = False

    expected: RelativePath | None = None
    debug_paths: bool = False
    closure: tuple[str, ...] = ()
    base_ops: RelativePath | None = None

    def __post_init__(self) -> None:
        if not (self.run or self.compile_commands or self.files or self.objects):
            raise ValueError("nothing says where the bitcode comes from: set compile-commands, files, run or objects")
        if self.objects and self.compiles:
            raise ValueError("objects cannot be combined with compile-commands or files. Use files to select sources")
        if self.remove_flags and not self.compile_commands:
            raise ValueError("remove-flags applies to the commands of compile-commands, which is not set")
        for pattern in (*self.registrations, *self.invocations, *self.roots):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        for namespace in self.namespaces:
            if not namespace.isidentifier():
                raise ValueError(f"{namespace!r} is not a namespace such as 'aten'")
        if self.inputs is not None:
            own = filter(None, (self.expected, self.base_ops))
            force_setattr(self, "inputs", tuple(dict.fromkeys((*self.inputs, *own))))

    @property
    def compiles(self) -> bool:
        """Whether the step calls clang itself, and not only through the project's build."""
        return bool(self.compile_commands or self.files)

    def optional_inputs(self) -> tuple[str, ...]:
        return (self.expected,) if self.expected else ()  # --update-expected writes it.

    def tools(self) -> Tools:
        packages = (f"clang-{self.clang}", f"lld-{self.clang}", f"libomp-{self.clang}-dev")
        return replace(self.image, packages=(*packages, *self.image.packages), pip=(*READERS, *self.image.pip))
