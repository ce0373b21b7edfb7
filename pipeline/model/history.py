"""What earlier runs say about one test or step."""

from typing import Literal

import msgspec

from pipeline.common.wording import counted

WHOLE_STEP = ""
"""Stands in the place of a test's id for the step itself."""


class Slowdown(msgspec.Struct, kw_only=True):
    commit: str
    """The first that was slow."""
    before: float
    after: float
    """Both are median seconds."""

    def __str__(self) -> str:
        return f"slower since {self.commit[:12]}: from {self.before:.2f}s to {self.after:.2f}s"


class LostTests(msgspec.Struct, kw_only=True):
    since: str
    """Such as "the last passing run"."""
    vanished: list[str] = []
    skipped: list[str] = []


class History(msgspec.Struct, kw_only=True):
    main: Literal["passes", "fails", "absent", "unknown"] = "unknown"
    """On the main branch. `absent` if the step ran there and this test did not, `unknown` if no such run is stored."""
    commit: str | None = None
    """If it fails there, the first commit at which it was seen to. If it passes, the last."""
    upstreams: dict[str, str] = {}
    """The commits of the sources that had moved when it began to fail."""
    runs: int = 0
    flaky_runs: int = 0
    """The runs in which it failed, although it also passed with the very same inputs."""
    times: list[tuple[str, float]] = []
    """Commits of the main branch with its median seconds there, the oldest first."""
    slowdown: Slowdown | None = None

    def on_main(self) -> str:
        if self.main == "fails":
            moved = "".join(f", with {name} at {commit[:12]}" for name, commit in self.upstreams.items())
            return f"fails on the main branch since {self.commit:.12}{moved}"
        if self.main == "passes":
            return f"passed on the main branch at {self.commit:.12}"
        return "does not run on the main branch" if self.main == "absent" else "no run of the main branch is stored"

    def flakiness(self) -> str:
        return f"flaky in {self.flaky_runs} of {counted(self.runs, 'run')}" if self.flaky_runs else ""

    @property
    def failure_is_new(self) -> bool:
        return self.main in ("passes", "absent") and not self.flaky_runs

    def of_failure(self) -> str:
        """Whether a failure is new. Empty if nothing can tell."""
        if self.failure_is_new:
            return f"new: it {self.on_main()}"
        known = []
        if self.main == "fails":
            known.append(f"already {self.on_main()}")
        if self.flaky_runs:
            known.append(f"known to be {self.flakiness()}")
        return "; ".join(known)
