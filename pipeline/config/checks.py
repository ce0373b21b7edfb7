"""The check step of pipeline.toml."""

from pipeline.config.base import Step


class CheckStep(Step, frozen=True, kw_only=True, tag="check"):
    """Checks the binaries that the needed steps made."""

    sources: tuple[str, ...] | None = ()
    imports: tuple[str, ...] = ()

    def installs(self) -> tuple[str, ...]:
        return (*self.install, *self.needs)

    def isolated(self) -> bool:
        return True
