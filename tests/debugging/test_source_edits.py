"""What is kept of a development shell's copy of a source."""

from types import SimpleNamespace

from pipeline.debugging import source_edits
from pipeline.sources.mirrors import mirror_name
from tests.support.projects import git, write


def test_a_new_file_that_git_ignores_is_backed_up(tmp_path):
    root, state = tmp_path / "state/work/w/root", tmp_path / "state"
    write(root / "sources/up", {".gitignore": "*.local\n"})
    git(tmp_path, "init", "--bare", tmp_path / "mirrors" / mirror_name("up"))
    outputs = SimpleNamespace(sources={"cpu": {"up": SimpleNamespace(repositories=[SimpleNamespace(url="up")])}})
    run = SimpleNamespace(state=state, store=SimpleNamespace(folder=tmp_path), outputs=outputs)
    inputs = SimpleNamespace(id=SimpleNamespace(target="cpu"), commits=["up"], kept=(), generated={"up": {}})
    with source_edits.kept(SimpleNamespace(run=run, root=root, private=root.parent), inputs, {"up": []}):
        write(root / "sources/up", {"notes.local": "mine\n"})
    assert [file.read_text() for file in state.glob("backups/*/notes.local")] == ["mine\n"]
    assert not (state / "edit").exists()
