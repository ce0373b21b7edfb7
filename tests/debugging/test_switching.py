"""setuptools' extension is in the checkout, so a development shell with other options must build it again."""

import subprocess

from pipeline.debugging.editable import after_a_switch


def test_the_shell_rebuilds_after_a_switch_and_only_for_setuptools(tmp_path):
    def opened(workspace):
        lines = ["rebuild() { echo rebuilt; }", *after_a_switch(tmp_path, tmp_path / workspace, "my src")]
        script = f"PIPELINE_ROOT={tmp_path}\n" + "\n".join(lines)
        return subprocess.check_output(["bash", "-c", script], text=True).strip()

    (tmp_path / "my src").mkdir()
    assert [opened("debug"), opened("release")] == ["", ""]
    (tmp_path / "my src/demo.egg-info").mkdir()
    assert [opened("release"), opened("debug"), opened("debug")] == ["", "rebuilt", ""]
