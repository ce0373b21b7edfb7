import difflib


def diff(path, before, after):
    """A patch of one file. None is a file that does not exist."""
    names = (f"a/{path}" if before is not None else "/dev/null", f"b/{path}" if after is not None else "/dev/null")
    return "".join(
        difflib.unified_diff((before or "").splitlines(True), (after or "").splitlines(True), *names)
    ).encode()
