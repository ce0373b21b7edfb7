"""The results and the errors of `pipeline analyze`."""

import random

import pytest
import yaml

PATTERNS = ("--registration=^add_kernel$", "--invocation=^run_kernel$")
YAML = """\
# nox-pipeline operator dependencies, format 1
- name: __ROOT__
  depends: []
- name: mine::inner
  depends:
  - name: theirs::leaf
- name: mine::outer
  depends:
  - name: mine::inner
"""


@pytest.fixture
def custom(bitcode, analyze, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *flags: analyze(bitcode("custom.c"), *PATTERNS, *flags)


def test_every_result_goes_to_its_file(custom, tmp_path):
    (tmp_path / "base.txt").write_bytes(b"\xef\xbb\xbf# always\r\naten::empty.memory_format  theirs::leaf\r\n")
    flags = "--output new/deps.yaml --bazel deps.bzl --base-ops base.txt --dot deps.dot --closure mine::inner"
    done = custom(*flags.split())
    assert (done.code, done.err) == (0, "2 operators, 2 dependencies\n")
    assert (tmp_path / "new/deps.yaml").read_text() == YAML
    assert yaml.safe_load(done.out) == ["aten::empty", "mine::inner", "theirs::leaf"]
    assert '"mine::outer" -> "mine::inner";' in (tmp_path / "deps.dot").read_text()
    assert '"__BASE__": [\n        "aten::empty",' in (tmp_path / "deps.bzl").read_text()


def test_a_debug_path_lists_the_functions_between_two_operators(bitcode, analyze):
    done = analyze(bitcode("flows.cpp", "-O0"), bitcode("helpers.cpp", "-O0"), "--debug-paths")
    (edge,) = next(entry["depends"] for entry in yaml.safe_load(done.out) if entry["name"] == "flow::local")
    functions = ["same_name_in_both_files(at::Tensor const&)", "at::Tensor::cos() const"]
    assert edge == {"name": "aten::cos", "path": [*functions, "at::_ops::cos::call(at::Tensor const&)"]}


def test_a_difference_fails_with_a_diff_until_the_file_is_updated(custom, tmp_path):
    stale = YAML.replace("theirs::leaf", "theirs::root")
    (tmp_path / "expected.yaml").write_text(stale)
    done = custom("--expected", "expected.yaml")
    assert done.code == 1
    assert "--- expected.yaml\n+++ found\n@@ -3,7 +3,7 @@ mine::inner\n" in done.err
    assert "\n-  - name: theirs::root\n+  - name: theirs::leaf\n" in done.err
    assert (tmp_path / "expected.yaml").read_text() == stale
    assert custom("--expected", "expected.yaml", "--update-expected", "--debug-paths").code == 0
    assert (tmp_path / "expected.yaml").read_text() == YAML
    assert custom("--expected", "expected.yaml", "--debug-paths").code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bazel out --base-ops absent.txt", "cannot read absent.txt"),
        ("--base-ops absent.txt", "--base-ops needs --bazel or --closure"),
        ("--expected absent.yaml", "cannot read absent.yaml"),
        ("--update-expected", "--update-expected needs --expected"),
        ("--output out --expected out", "name the same file"),
        ("--output .", "is a folder"),
        ("--root (", "not a regular expression"),
        ("--namespace aten::", "not a namespace"),
        ("--namespace aten --output out", "found no registered operator in the namespaces aten"),
        ("--closure outer", "not an operator name"),
        ("--closure mine::outter --output out", "Did you mean 'mine::outer'?"),
    ],
)
def test_wrong_arguments_exit_2_and_write_nothing(flags, message, custom, tmp_path):
    done = custom(*flags.split())
    assert done.code == 2
    assert message in done.err
    assert not list(tmp_path.iterdir())


def test_finding_no_operator_is_an_error(bitcode, analyze):
    done = analyze(bitcode("custom.c"))
    assert (done.code, done.out) == (2, "")
    assert "found no registered operator" in done.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "is not LLVM bitcode"),
        (b"\x7fELF\2\1\1\0", "-emit-llvm"),
        (b"; ModuleID = 'a.cpp'\n", "llvm-as"),
        (b"BC\xc0\xde", "is damaged"),
    ],
)
def test_a_file_that_is_not_bitcode_is_named(content, message, custom, bitcode, analyze, tmp_path):
    if content is not None:
        (tmp_path / "an input.o").write_bytes(content)
    done = analyze(bitcode("custom.c"), "an input.o", *PATTERNS)
    assert done.code == 2
    assert message in done.err
    assert "an input.o" in done.err


def test_damaged_bitcode_never_gives_a_traceback(bitcode, analyze, tmp_path):
    whole, chance = bitcode("custom.c").read_bytes(), random.Random(0)
    codes = []
    for _ in range(6):
        at = chance.randrange(40, len(whole) - 400)
        (tmp_path / "damaged.bc").write_bytes(whole[:at] + chance.randbytes(4) + whole[at + 4 :])
        done = analyze(tmp_path / "damaged.bc", *PATTERNS)
        assert "Traceback" not in done.err
        codes.append(done.code)
    assert 2 in codes
    assert set(codes) <= {0, 2}
