"""A sound release that is split over CI jobs, and ways to change one thing in one of them."""

import io
import json
import shlex
import shutil
import zipfile

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from pipeline.execution.recording import exchange, receipts
from pipeline.model.inputs import StepInputs
from pipeline.model.trees import Entry
from pipeline.storage import archive
from tests.release.support import FILES
from tests.support.diffs import diff
from tests.support.inprocess import call, exit_code
from tests.support.projects import commit

CONFIG = """
[options]
strict = true
[sources.lib]
url = "../lib"
ref = "main"
patches = "patches"
[steps.build]
kind = "wheel"
inputs = ["pyproject.toml", "VERSION", "*.py"]
[steps.test]
kind = "scripts"
install = ["build"]
inputs = ["VERSION"]
pass-env = ["GTEST_*"]
shards = 2
scripts = { one.run = "python -c 'import demo'", two.run = "true" }
[steps.publish]
kind = "publish"
needs = ["build", "test"]
[ci]
release = { tags = ["v*"], sessions = ["publish"] }
"""


class SplitRelease:
    """Plans the jobs and runs each. `kept` then has their exports, and `jobs` is a copy that a test may change."""

    def __init__(self, project, folder, monkeypatch):
        self.project, self.folder, self.kept, self.jobs = project, folder, folder / "kept", folder / "jobs"
        self.upstream = project.root.with_name("lib")
        commit(self.upstream, {"value": "old\n"})
        commit(project.configure(CONFIG, FILES | {"patches/1.patch": diff("value", "old\n", "new\n")}).root)
        call(project, "matrix", "--event", "release", "--export", folder / "plan")
        matrix = json.loads((folder / "plan/matrix.json").read_text())
        self.planned = {job["name"]: job for stage in ("build", "test", "publish") for job in matrix[stage]}
        self.seen, write = {}, receipts.receipt_for
        with monkeypatch.context() as patch:
            for name in list(self.planned)[:-1]:
                patch.setattr(receipts, "receipt_for", lambda *a, name=name: write(*self.seen.setdefault(name, a)))
                self.run(name)
        shutil.copytree(self.jobs, self.kept)

    def restore(self):
        shutil.rmtree(self.jobs)
        shutil.copytree(self.kept, self.jobs)

    def words(self, name):
        job = self.planned[name]
        imports = [word for need in job["needs"] for word in ("--import", self.jobs / need)]
        return ["run", *(word for word in shlex.split(job["command"])[2:] if word != "--"), *imports]

    def run(self, name, *more, **options):
        return call(self.project, *self.words(name), "--export", self.jobs / name, *more, **options)

    def gate_words(self):
        return ["report", self.jobs, "--expect", self.folder / "plan/matrix.json", "--output", self.folder / "report"]

    def gate(self, expect):
        return call(self.project, *self.gate_words(), expect=expect)

    def publish(self, expect, *more):
        return call(self.project, *self.words("publish"), *more, expect=expect)

    def exit_codes(self):
        return exit_code(self.project, *self.gate_words()), exit_code(self.project, *self.words("publish"))

    def rewrite(self, name, inputs=None, result=None):
        """Leave what the job would have, had it seen these inputs or made this result."""
        run, job, own_inputs, own_result = self.seen[name]
        result = result or own_result
        receipt = receipts.receipt_for(run, job, inputs or own_inputs, result)
        record = json.loads((file := self.jobs / name / "run/run.json").read_text())
        (step,) = (step for step in record["steps"] if step["receipt"])
        step["receipt"] = msgspec.to_builtins(receipt)
        file.write_text(json.dumps(record))
        export = exchange.read_export(self.jobs / name, run.store)
        (export.jobs | export.shards)[str(job.id)].result = replace(result, receipts=(receipt,))
        (tar := self.jobs / name / "results.tar").unlink()
        archive.write(tar, msgspec.json.encode(export), exchange.files_of(job.id, result), run.store)

    def change(self, what, generator):
        """`what` is one of CHANGES. Returns a description."""
        name, shards = generator.choice(list(self.seen)), generator.sample(list(self.seen)[1:], 2)
        if what == "a wheel's bytes":
            run, _, _, result = self.seen[name := "cpu"]
            ((path, entry),) = result.files.items()
            with zipfile.ZipFile(data := io.BytesIO(run.store.read(entry.value)), "a") as wheel:
                wheel.comment = generator.randbytes(4)
            self.rewrite(
                name, result=replace(result, files={path: Entry("file", run.store.add_bytes(data.getvalue()))})
            )
        elif what == "a shard":
            shutil.rmtree(self.jobs / (name := shards[0]))
            if generator.random() < 0.5:
                shutil.copytree(self.jobs / shards[1], self.jobs / name)
        elif what == "an argument":
            inputs, word = (
                self.seen[name := shards[0]][2],
                generator.choice(["--trace", "-kone", "--lf", "one", "--new"]),
            )
            self.rewrite(name, replace(inputs, selection=replace(inputs.selection, args=(word,))))
        else:
            inputs = self.seen[name][2]
            value = other(getattr(inputs, what), _fields(StepInputs)[what], generator)
            assert value != getattr(inputs, what)
            self.rewrite(name, replace(inputs, **{what: value}))
            return f"{what} of {name} became {value!r}"
        return f"{what} of {name}"


CHANGES = [*StepInputs.__struct_fields__, "a wheel's bytes", "a shard", "an argument"]

MAY_DIFFER = {
    "Selection": {"workers", "shard"},
    "Repository": {"path", "url", "tags", "described", "shallow", "submodules", "overlooked"},
}
"""What machines that run one step may disagree on. Another shard is a change of its own."""


def _fields(struct):
    found = {field.name: field.type for field in inspect.type_info(struct).fields}
    return {name: kind for name, kind in found.items() if name not in MAY_DIFFER.get(struct.__name__, ())}


def other(value, kind, generator):
    """A value of the same type that differs in one place."""
    if isinstance(value, msgspec.Struct):
        name, inner = generator.choice(list(_fields(type(value)).items()))
        return replace(value, **{name: other(getattr(value, name), inner, generator)})
    kind = _plain(kind, value)
    if value is None:
        return _example(kind, generator)
    match kind:
        case inspect.DictType() if value and generator.random() < 0.7:
            key = generator.choice(list(value))
            return value | {key: other(value[key], kind.value_type, generator)}
        case inspect.DictType():
            return value | _example(kind, generator)
        case inspect.VarTupleType() if not value or generator.random() < 0.5:
            return value + _example(kind, generator)
        case inspect.VarTupleType() | inspect.TupleType():
            at = generator.randrange(len(value))
            inner = kind.item_types[at] if isinstance(kind, inspect.TupleType) else kind.item_type
            return (*value[:at], other(value[at], inner, generator), *value[at + 1 :])
        case inspect.LiteralType():
            return generator.choice([each for each in kind.values if each != value])
    return not value if isinstance(value, bool) else value + _example(kind, generator)


def _plain(kind, value=None):
    """Without its annotations. Of a union, the member that the value has, or else the first."""
    if isinstance(kind, inspect.Metadata):
        return _plain(kind.type, value)
    if isinstance(kind, inspect.UnionType):
        wanted = {bool: inspect.BoolType, int: inspect.IntType, str: inspect.StrType}.get(type(value), object)
        return next(each for each in map(_plain, kind.types) if isinstance(each, wanted))
    return kind


def _example(kind, generator):
    match kind := _plain(kind):
        case inspect.StructType():
            return kind.cls(**{each.name: _example(each.type, generator) for each in kind.fields if each.required})
        case inspect.DictType():
            return {_example(kind.key_type, generator): _example(kind.value_type, generator)}
        case inspect.VarTupleType():
            return (_example(kind.item_type, generator),)
        case inspect.TupleType():
            return tuple(_example(each, generator) for each in kind.item_types)
        case inspect.LiteralType():
            return generator.choice(kind.values)
        case inspect.BoolType():
            return True
        case inspect.IntType() | inspect.FloatType():
            return generator.randint(1, 9)
        case inspect.StrType():
            return f"x{generator.randrange(1000)}"
    raise NotImplementedError(kind)
