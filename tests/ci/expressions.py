"""GitHub's `${{ }}` expressions, as far as the generated workflow uses them."""

import json
import re

_FUNCTIONS = {
    "fromJSON": json.loads,
    "contains": lambda whole, part: part in whole,
    "endsWith": str.endswith,
    "always": lambda: True,
    "cancelled": lambda: False,
}
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!=", "\n": " "}


def _look(value, keys):
    if not keys:
        return value
    if keys[0] == "*":
        return [_look(each, keys[1:]) for each in value.values()]
    return _look(value.get(keys[0], "") if isinstance(value, dict) else "", keys[1:])


def evaluate(expression, context):
    def translate(match):
        if match[0].startswith("'") or match[0].endswith("("):
            return match[0]
        return _OPERATORS.get(match[0]) or f"look({match[0]!r})"

    code = re.sub(r"'[^']*'|&&|\|\||!=?|\n|[A-Za-z_][\w.*-]*\(?", translate, expression)
    return eval(code.strip(), _FUNCTIONS | {"look": lambda path: _look(context, path.split("."))})


def value_of(value, context):
    """A value that is one expression keeps its type."""
    return evaluate(value[3:-2], context) if isinstance(value, str) and value.startswith("${{") else value


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}
    return re.sub(r"(?s)\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), str(value))


def github(event, ref="refs/heads/main", *, base="", fork=False, attempt=1, actor="someone"):
    """The `github` context of a run."""
    head = {"repo": {"full_name": "fork/project" if fork else "owner/project"}}
    return {
        "event_name": event,
        "event": {"pull_request": {"head": head}} if event == "pull_request" else {},
        "ref": "refs/pull/1/merge" if event == "pull_request" else ref,
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "base_ref": base,
        "repository": "owner/project",
        "run_attempt": attempt,
        "triggering_actor": actor,
        "token": "the-workflows-own-token",
    }
