"""What the analyser finds in real bitcode."""

import pytest

from benchmarks.opdeps_program import generate
from pipeline.steps.analyze.agent.opdeps import cxx, pytorch

FLOWS = {
    "__ROOT__": {"flow::first"},
    "flow::spaced": {"aten::sin"},
    "flow::qualified": {"aten::sin"},
    "flow::local": {"aten::cos"},
    "flow::first": {"other::one"},
    "flow::second": {"other::two"},
    "flow::either": {"other::one", "other::two"},
    "flow::returned": {"other::pointer", "other::a_string_of_some_length"},
    "flow::member": {"other::member"},
    "flow::recursive": {"other::again"},
    "flow::overloads": {"aten::sum", "aten::sum_to_size", "aten::add_"},
    "flow::table": {"aten::sin", "aten::cos"},
    "flow::hook": {"aten::exp"},
    "flow::virtual": {"aten::neg"},
    "flow::handle": {"aten::mm"},
    "flow::leaf": set(),
    "flow::itself": {"flow::itself"},
    "flow::captured": {"other::captured"},
    "flow::given_sine": {"aten::sin"},
    "flow::given_first": {"other::one"},
    "z::short": {"aten::sin"},
}


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-Os -g -flto=thin", "-O2 -std=c++20"])
def test_names_and_kernels_are_followed_across_files(flags, bitcode, analyze):
    files = [bitcode(name, *flags.split()) for name in ("flows.cpp", "helpers.cpp")]
    assert analyze(*files, "--strict").graph == FLOWS


def test_neither_the_order_of_files_nor_a_second_definition_matters(bitcode, analyze):
    files = [bitcode("helpers.cpp", "-O2"), bitcode("flows.cpp", "-O0"), bitcode("flows.cpp", "-O2")]
    assert analyze(*files, "--strict").graph == FLOWS


@pytest.mark.parametrize(("seed", "level"), [(1, "-O0"), (2, "-O2")])
def test_a_random_program_gives_the_graph_of_its_source(seed, level, bitcode, analyze, tmp_path):
    program = generate(files=2, operators_per_file=25, seed=seed)
    for name, text in program.sources.items():
        (tmp_path / name).write_text(text)
    assert analyze(*(bitcode(tmp_path / name, level) for name in program.sources), "--strict").graph == program.graph


def test_a_long_chain_of_helpers_is_followed_to_its_end(bitcode, analyze, tmp_path):
    lines = ["void add_kernel(const char *, void (*)(void)); void step_0(const char *);"]
    lines += [f"void step_{n + 1}(const char *name) {{ step_{n}(name); }}" for n in range(3000)]
    lines += ['void kernel(void) { step_3000("far::end"); } void setup(void) { add_kernel("near::start", kernel); }']
    (tmp_path / "chain.c").write_text("\n".join(lines))
    found = analyze(bitcode(tmp_path / "chain.c"), "--registration=add_kernel", "--invocation=^step_0$", "--strict")
    assert found.graph["near::start"] == {"far::end"}


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -std=c++20"])
def test_what_cannot_be_resolved_is_reported_with_its_function(flags, bitcode, analyze):
    found = analyze(bitcode("unresolved.cpp", *flags.split()))
    assert found.graph == {
        "__ROOT__": set(),
        "open::calls_anything": set(),
        "open::no_body": set(),
        "open::uses_handle": set(),
        "open::future": {"aten::from_the_future"},
    }
    for function in ("from_environment", "with_default", "numbered", "joined", "printed", "never_called"):
        assert f"name of a registration in {function}(torch::Library&" in found.err
    assert "name of a call in calls_anything(" in found.err
    assert "name of a call in finds_handle(" in found.err
    assert "lacks the body of elsewhere(at::Tensor const&), a kernel of open::no_body" in found.err
    assert "at::_ops::from_the_future_Tensor is not in the table" in found.err
    assert "unresolved.cpp" in found.err
    assert "not_a_kernel" not in found.err


def test_strict_fails_on_what_cannot_be_resolved(bitcode, analyze):
    found = analyze(bitcode("unresolved.cpp", "-O0"), "--strict")
    assert found.code == 1
    assert "from_environment" in found.err


def test_a_closure_is_strict_unless_the_user_says_otherwise(bitcode, analyze):
    arguments = bitcode("unresolved.cpp", "-O0"), "--closure", "aten::add"
    assert (analyze(*arguments).code, analyze(*arguments, "--partial-closure").code) == (1, 0)


def test_headers_name_the_built_in_operators(bitcode, analyze, tmp_path):
    (tmp_path / "ATen/ops").mkdir(parents=True)
    assert "not PyTorch's include folder" in analyze(bitcode("unresolved.cpp", "-O0"), "--torch-include", tmp_path).err
    (tmp_path / "ATen/ops/from_ops.h").write_text('name = "aten::from";\n overload_name = "the_future_Tensor";\n')
    found = analyze(bitcode("unresolved.cpp", "-O0"), "--torch-include", tmp_path)
    assert found.graph["open::future"] == {"aten::from"}


def test_patterns_and_namespaces_are_settings(bitcode, analyze):
    custom = (bitcode("custom.c"), "--registration", "^add_kernel$", "--invocation", "^run_kernel$")
    graph = {"__ROOT__": set(), "mine::outer": {"mine::inner"}, "mine::inner": {"theirs::leaf"}}
    assert analyze(*custom).graph == graph
    assert analyze(*custom, "--namespace", "mine").graph == {**graph, "mine::inner": set()}
    flows = (bitcode("flows.cpp", "-O0"), bitcode("helpers.cpp", "-O0"))
    assert analyze(*flows, "--root", "^app::", "--root", "nothing").graph["__ROOT__"] == {"flow::leaf"}


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        ("plain", "plain"),
        ("_ZN5torch7Library4implIPKcPFvvEEERS0_T_OT0_", "torch::Library::impl"),
        ("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEpLEPKc", "std::__cxx11::basic_string::operator+="),
        ("_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc", "std::operator<<"),
        ("_ZN12_GLOBAL__N_11AclEv", "{anonymous}::A::operator()"),
        ("_ZZN1a1bEvENK3$_0clEi", "a::b::$_0::operator()"),
        ("_ZZNK1a1bEvENK3$_0clEi", "a::b::$_0::operator()"),
        ("_ZN1a4nameB5cxx11Ev", "a::name"),
        ("_Znwm", "operator new"),
    ],
)
def test_patterns_see_a_name_without_its_types(mangled, name):
    assert cxx.qualified_name(mangled) == name


def test_the_table_tells_an_overload_from_an_operator():
    aten = pytorch.AtenOperators(pytorch.shipped_overloads())
    assert aten.called_by("at::_ops::scatter_reduce::call") == "aten::scatter"
    assert aten.called_by("at::_ops::scatter_reduce_two::redispatch") == "aten::scatter_reduce"
    assert aten.called_by("at::_ops::__and___Tensor::call") == "aten::__and__"
    assert aten.called_by("at::native::add") is None
    assert not aten.guessed
