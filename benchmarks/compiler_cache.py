"""What it costs to make a hit of the compiler cache exact, beside ccache's own direct mode and a real compile.

python -m benchmarks.compiler_cache
"""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import PIPELINE, measure
from tests.support.projects import IMAGE, Project

CONFIG = f"""{IMAGE}
[targets.cuda]
device = "cuda"
archs = [80]
[steps.build]
run = "python time_compiles.py"
"""
FILES = {
    "small.c": "#include <stdio.h>\nint main(void) { return puts(__FILE__); }\n",
    "large.cpp": """
        #include <iostream>
        #include <regex>
        int main(int, char **words) { std::cout << std::regex_match(words[1], std::regex("a+")); }
    """,
    "kernel.cu": "__global__ void scale(float *x, float by) { x[threadIdx.x] *= by; }\n",
    "time_compiles.py": """
        import json, os, statistics, subprocess, time

        exact = dict(os.environ)
        direct = {name: value for name, value in exact.items() if name not in ("CCACHE_NODIRECT", "CCACHE_PREFIX_CPP")}
        direct["CCACHE_COMPILERCHECK"] = "content"
        contenders = [direct, exact, {**exact, "CCACHE_DISABLE": "1"}]
        archs = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"

        def seconds(command, env):
            began = time.perf_counter()
            subprocess.run(command.split(), env=env, check=True)
            return time.perf_counter() - began

        time.sleep(2)  # Direct mode does not trust a file that was just written.
        results = {}
        for command in ["cc -O2 -c small.c", "c++ -O2 -c large.cpp", f"nvcc {archs} -c kernel.cu"]:
            rounds = [[seconds(command, env) for env in contenders] for _ in range(6)]
            results[command.split()[-1]] = [statistics.median(column) for column in zip(*rounds[1:])]
        json.dump(results, open(os.environ["PIPELINE_OUT"] + "/seconds.json", "w"))
    """,
}


def main() -> None:
    measure([*PIPELINE, "setup", "--bootstrap"])
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), Path(folder, "cache")).configure(CONFIG, FILES)
        counts = project.run("build-cuda").step("build-cuda")["ccache"]
        assert counts == [30, 6], f"all but the first round must be hits: {counts}"
        results = json.loads((project.out("build", "cuda") / "seconds.json").read_text())
    for name, (direct, exact, compiled) in results.items():
        figures = f"direct hit {direct:.3f} s, exact hit {exact:.3f} s, compile {compiled:.3f} s"
        print(f"{name}: {figures}: exact hit / compile {exact / compiled:.2f}")


if __name__ == "__main__":
    main()
