"""The shell step of pipeline.toml."""

from pipeline.model.config.base import Step


class ShellStep(Step, frozen=True, kw_only=True, tag="shell"):
    """Runs a bash script."""

    COMPILES = True

    run: str

    def script(self) -> str:
        return self.run


class TerminalStep(Step, frozen=True, kw_only=True, tag="terminal"):
    """Opens a shell with the project and all sources in place."""

    MODULE = "terminal"
    INTERACTIVE = True

    cache: bool | None = False
