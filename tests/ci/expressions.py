"""GitHub's `${{ }}` expressions, as far as the generated workflow uses them."""

import json
import re

HEAD = "a" * 40
_FUNCTIONS = {
    "fromJSON": json.loads,
    "contains": lambda whole, part: part in whole,
    "format": str.format,
    "always": lambda: True,
    "cancelled": lambda: False,
}
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!=", "\n": " "}


def _look(value, keys):
    if not keys:
        return value
    if keys[0] == "*":
        return [_look(each, keys[1:]) for each in (value.values() if isinstance(value, dict) else value)]
    return _look(value.get(keys[0], "") if isinstance(value, dict) else "", keys[1:])


def evaluate(expression, context):
    def translate(match):
        if match[0].startswith("'"):
            return repr(match[0][1:-1].replace("''", "'"))
        if match[0].endswith("("):
            return match[0]
        return _OPERATORS.get(match[0]) or f"look({match[0]!r})"

    code = re.sub(r"'(?:[^']|'')*'|&&|\|\||!=?|\n|[A-Za-z_][\w.*-]*\(?", translate, expression)
    return eval(code.strip(), _FUNCTIONS | {"look": lambda path: _look(context, path.split("."))})


def value_of(value, context):
    """A value that is one expression keeps its type."""
    return evaluate(value[3:-2], context) if isinstance(value, str) and value.startswith("${{") else value


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}
    return re.sub(r"(?s)\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), str(value))


def github(event, ref="refs/heads/main", *, base="", fork=False, attempt=1, labels=(), added=None):
    """The `github` context of a run. `added` is the label whose adding started it."""
    head = {"sha": HEAD, "repo": {"full_name": "fork/project" if fork else "owner/project"}}
    payload = {
        "action": "labeled" if added else "synchronize",
        "label": {"name": added} if added else {},
        "pull_request": {"head": head, "labels": [{"name": name} for name in (*labels, added) if name]},
    }
    return {
        "event_name": event,
        "event": payload if event == "pull_request" else {},
        "ref": "refs/pull/1/merge" if event == "pull_request" else ref,
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "base_ref": base,
        "repository": "owner/project",
        "run_attempt": attempt,
        "token": "the-workflows-own-token",
    }
