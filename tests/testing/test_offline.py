import pytest

TESTS = """
    import socket

    def test_model():
        socket.create_connection(("127.0.0.1", 9))

    def test_sum():
        pass
"""


@pytest.mark.slow
def test_the_printed_edit_mends_a_suite_with_a_test_that_needs_the_network(project):
    step = '[steps.test]\nkind = "pytest"\n'
    project.configure(step).write({"test_a.py": TESTS})
    reason = project.run("test-cpu", expect=1).step("test-cpu")["reason"]
    assert "this step has no network" in reason
    project.configure(step + reason.splitlines()[-1]).run("test-cpu")
