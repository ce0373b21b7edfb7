import argparse

import msgspec

from pipeline.cli import check
from pipeline.model.config.base import Step
from pipeline.steps.check import static
from pipeline.steps.check.probes import planning
from pipeline.steps.check.settings import CheckStep, Consumer
from tests.support.projects import REPOSITORY


def test_the_manual_names_every_check_key_and_flag():
    check.configure(parser := argparse.ArgumentParser(add_help=False))
    keys = {
        field.encode_name for field in msgspec.structs.fields(CheckStep) if field.name not in Step.__struct_fields__
    }
    keys |= {f"consumer.{field.encode_name}" for field in msgspec.structs.fields(Consumer)}
    names = [*static.CHECKS, *planning.names(CheckStep(profile="pytorch")), *keys, *parser._option_string_actions]
    manual = (REPOSITORY / "docs/guides/binary-checks.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual and f"`{name} " not in manual] == []
