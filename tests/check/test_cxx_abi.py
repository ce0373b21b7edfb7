import subprocess

import pytest

from tests.check.artifacts import OLD_ABI, SUFFIX, cxx, folder, wheel

CONFIG = "share/cmake/Demo/DemoConfig.cmake"


@pytest.fixture
def new(compiler):
    return compiler.object(cxx("demo"))


@pytest.fixture
def old(compiler):
    return compiler.object(cxx("demo", "older"), OLD_ABI)


@pytest.mark.parametrize("flags", [[], ["-s"], ["-static-libstdc++"]], ids=["plain", "stripped", "static"])
def test_each_abi_is_told_and_the_other_refused_with_symbols(compiler, only, new, old, flags):
    for unit, abi, other, counts in ((new, "cxx11", "pre-cxx11", (1, 0)), (old, "pre-cxx11", "cxx11", (0, 1))):
        library = compiler.library("libdemo.so.1", unit, flags=flags)
        result = only("cxx-abi", library, "--abi", abi)
        assert (result.status, result.facts["cxx11"], result.facts["pre_cxx11"]) == ("passed", *counts)
        refused = only("cxx-abi", library, "--abi", other)
        assert refused.status == "failed"
        assert "libdemo.so.1: demo::" in refused.detail


def test_the_two_abis_inside_a_static_libstdcxx_are_not_the_packages(compiler, only, new):
    result = only("cxx-abi", compiler.library("libunlike.so", new, flags=["-static-libstdc++"]))
    assert (result.status, result.facts["namespaces"], result.facts["abi"]) == ("passed", [], "cxx11")


def test_mixed_fails_within_a_library_and_across_libraries(compiler, only, new, old, tmp_path):
    apart = folder(tmp_path, {"liba.so": compiler.library("liba.so", new), "libb.so": compiler.library("libb.so", old)})
    for artifact in (compiler.library("libdemo.so", new, old), apart):
        result = only("cxx-abi", artifact)
        assert result.detail.startswith("mixed ABIs")
        assert "demo::older(" in result.detail


def test_only_the_packages_own_namespaces_are_judged(compiler, only, new):
    library = compiler.library("libdemo.so", new, compiler.object(cxx("vendor"), OLD_ABI))
    guessed = only("cxx-abi", library)
    assert (guessed.status, guessed.facts["namespaces"]) == ("passed", ["demo"])
    assert "vendor: pre-cxx11" in guessed.detail
    assert only("cxx-abi", library, "--namespace", "demo,vendor").status == "failed"
    assert only("cxx-abi", library, "--namespace", "vendor").facts["abi"] == "pre-cxx11"
    assert only("cxx-abi", library, "--namespace", "emo").status == "skipped"


def test_a_returned_string_shows_the_new_abi_by_its_tag(compiler, only):
    library = compiler.library("libdemo.so", '#include <string>\nnamespace demo { std::string name() { return ""; } }')
    assert "demo::name[abi:cxx11]()" in only("cxx-abi", library, "--abi", "pre-cxx11").detail


def test_a_stripped_module_with_hidden_symbols_is_told_by_its_imports(compiler, only, tmp_path):
    unit = compiler.object(cxx("demo"), OLD_ABI, "-fvisibility=hidden")
    artifact = wheel(tmp_path, {f"demo/_core{SUFFIX}": compiler.library("core.so", unit, flags=["-s"])})
    assert only("cxx-abi", artifact).facts["abi"] == "pre-cxx11"
    assert only("cxx-abi", artifact, "--abi", "cxx11").status == "failed"


def test_c_is_said_to_be_c_and_does_not_pass(compiler, only):
    library = compiler.library("libplain.so")
    result = only("cxx-abi", library, "--abi", "cxx11")
    assert (result.status, result.detail[:6]) == ("skipped", "C only")
    assert only("cxx-abi", library, "--min-symbols", "1").status == "failed"


def test_the_minimum_count(compiler, only, new):
    library = compiler.library("libdemo.so", new)
    assert only("cxx-abi", library, "--min-symbols", "1").status == "passed"
    assert "only 1 cxx11 symbol" in only("cxx-abi", library, "--min-symbols", "2").detail


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ('set(FLAGS "-D_GLIBCXX_USE_CXX11_ABI=1")', "passed"),
        ('\ufeffset(FLAGS "-D_GLIBCXX_USE_CXX11_ABI=0")\r\n', "failed"),
        ('set(FLAGS "-D_GLIBCXX_USE_CXX11_ABI=")', "passed"),
        ("# Once this said -D_GLIBCXX_USE_CXX11_ABI=0", "passed"),
    ],
)
def test_the_cmake_config_must_agree_where_it_states_an_abi(compiler, only, new, tmp_path, config, status):
    result = only("cxx-abi", wheel(tmp_path, {"libdemo.so": compiler.library("libdemo.so", new), CONFIG: config}))
    assert result.status == status
    assert (CONFIG in result.detail) == (status == "failed")


def test_counts_agree_with_nm_and_cxxfilt(compiler, only):
    source = """#include <string>
        #include <list>
        #include <string_view>
        namespace demo {
        struct Box { Box(std::string); void add(std::list<int>&, const std::string&); };
        Box::Box(std::string) {}
        void Box::add(std::list<int>&, const std::string&) {}
        void wide(std::wstring) {}
        void view(std::string_view) {}
        void SsSb(int) {}
        template <class T> int first(T) { return 0; }
        template int first(std::string);
        }"""
    for flags, fact, types in (
        ([], "cxx11", "__cxx11::(basic_string|list)"),
        ([OLD_ABI], "pre_cxx11", "(basic_string|list)<"),
    ):
        library = compiler.library("libdemo.so", compiler.object(source, *flags))
        script = f"nm \"$0\" | c++filt | grep -cE ' demo::.*std::{types}'"
        expected = int(subprocess.check_output(["sh", "-c", script, library]))
        assert only("cxx-abi", library).facts[fact] == expected == 5
