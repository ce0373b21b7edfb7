"""The example's HIP kernels, from a real hipcc."""

import pytest

from tests.builds.test_example import tinyops
from tests.wheel.test_build_record import recorded

pytestmark = pytest.mark.slow

ASK_LLVM = '''
[steps.ask-llvm]
needs = ["build"]
run = """
python -m zipfile -e $PIPELINE_STEP_BUILD/*.whl wheel
test ! -e wheel/tinyops.libs
objcopy -O binary --only-section=.hip_fatbin wheel/tinyops/*.so bundle
for target in $(/opt/rocm/llvm/bin/clang-offload-bundler --list --type=o --input=bundle | grep amdgcn); do
  /opt/rocm/llvm/bin/clang-offload-bundler --unbundle --type=o --input=bundle --targets=$target --output=code
  /opt/rocm/llvm/bin/llvm-readobj --file-headers --symbols code >$PIPELINE_OUT/${target##*-}
done
"""
'''


def test_llvm_confirms_both_architectures_and_a_missing_one_fails(project):
    def edit(name, old, new):
        project.write({name: (project.root / name).read_text().replace(old, new).encode()})

    tinyops(project)
    edit("pipeline.toml", "[ci]", f"{ASK_LLVM}[ci]")
    ran = project.run("ask-llvm-rocm", "check-rocm")
    assert "(HIP gfx90a, gfx1030)" in ran.step("build-rocm")["findings"]["summary"]
    code = {file.name: file.read_text() for file in project.out("ask-llvm", "rocm").iterdir()}
    assert code.keys() == {"gfx90a", "gfx1030"}
    for arch, text in code.items():
        assert all(word in text for word in (f"EF_AMDGPU_MACH_AMDGCN_{arch.upper()}", "gelu_kernel", "softmax_kernel"))

    edit("src/tinyops/__init__.py", "GELU", "Gelu")
    project.run("build-rocm")
    (kernels,) = (each for each in recorded(project, "build-rocm")["compiles"] if "gpu.cu" in str(each.get("sources")))
    assert (kernels["cached"], "--offload-arch=gfx1030" in kernels["flags"]) == (True, True)

    edit("CMakeLists.txt", '"${CMAKE_HIP_ARCHITECTURES}"', "gfx90a")
    reason = project.run("build-rocm", expect=1).step("build-rocm")["reason"]
    assert "no machine code for gfx1030" in reason
    assert "hard-codes its own architectures (--offload-arch=gfx90a)" in reason
