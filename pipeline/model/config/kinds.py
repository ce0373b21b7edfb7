"""Every kind of step. To add one, add its settings class here."""

from pipeline.steps.analyze.settings import AnalyzeStep
from pipeline.steps.check.settings import CheckStep
from pipeline.steps.publish.settings import PublishStep
from pipeline.steps.sdist.settings import SdistStep
from pipeline.steps.shell.settings import ShellStep
from pipeline.steps.testing.settings import CtestStep, PytestStep, ScriptsStep
from pipeline.steps.wheel.settings import WheelStep

AnyStep = (
    ShellStep | WheelStep | SdistStep | PytestStep | CtestStep | ScriptsStep | CheckStep | AnalyzeStep | PublishStep
)
