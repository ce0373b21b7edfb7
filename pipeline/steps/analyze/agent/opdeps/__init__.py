"""The analyser. It needs llvmlite and pydemumble, and nothing else of nox-pipeline.

bitcode -> program -> facts -> flow -> sites -> walk -> analysis: each module reads only those before it.
"""


class Refused(Exception):
    """The input cannot be analysed. The message says why."""


class CompileFailed(Exception):
    """clang rejected a source file."""
