"""A `#12` pin gives `ref` only while `ref` has the pull request's change."""

import pytest

from pipeline.common.errors import ConfigError
from pipeline.model.plan import SourcePlan
from tests.support.projects import commit, git

TEXT = "".join(f"line {number}\n" for number in range(20))
FIXED = TEXT.replace("line 9\n", "line 9\nfix\n")
BY_BOT, LATER = FIXED.replace("fix", "the bot's fix"), FIXED.replace("fix", "a better fix")
SUBJECT, TRAILER = "Fix it (#12)", "Fix it\n\nPull Request resolved: https://example.org/o/r/pull/12"
HISTORIES = {
    "a body line names it": ([({"o": "1\n"}, "Prepare (#13)\n\nNeeded by the fix (#12)")], False),
    "a subject names it for other files": ([({"o": "1\n"}, "Prepare for the fix (#12)")], False),
    "squashed": ([(FIXED, SUBJECT)], True),
    "squashed without its number": ([(FIXED, "Fix it")], True),
    "squashed and rewritten": ([(FIXED, "Fix it"), (LATER, "Improve")], True),
    "squashed and renamed": ([(FIXED, "Fix it"), ({"f": None, "g": FIXED}, "Move")], True),
    "reverted": ([(FIXED, SUBJECT), (TEXT, 'Revert "Fix it" (#14)')], False),
    "backed out under its own number": ([(FIXED, SUBJECT), (TEXT, "Back out: Fix it (#12)")], False),
    "reverted with another edit": ([(FIXED, SUBJECT), (TEXT.replace("line 9", "nine"), "Tidy")], False),
    "reverted and then edited": ([(FIXED, SUBJECT), (TEXT, "Undo"), (LATER, "Other work")], False),
    "another change to its lines": ([(LATER, "Other work")], False),
    "a bot's subject": ([(BY_BOT, SUBJECT)], True),
    "a bot's trailer": ([(BY_BOT, TRAILER)], True),
    "a bot's, backed out": ([(BY_BOT, TRAILER), (TEXT, 'Back out "Fix it" (#14)')], False),
    "a bot's, landed again": ([(BY_BOT, SUBJECT), (TEXT, "Undo (#12)"), (LATER, SUBJECT)], True),
}


@pytest.fixture
def proposed(up):
    commit(up, {"f": TEXT})
    git(up, "checkout", "-b", "feature")
    commit(up, {"f": FIXED.replace("fix", "draft")})
    git(up, "update-ref", "refs/pull/12/head", head := commit(up, {"f": FIXED}))
    git(up, "checkout", "main")
    return head


def built(resolver, up):
    return resolver.resolve(SourcePlan(url=str(up), ref="main", pull_request=12)).repositories[0].commit


@pytest.mark.slow
@pytest.mark.parametrize(("history", "has_landed"), HISTORIES.values(), ids=HISTORIES)
def test_the_files_decide(resolver, up, proposed, history, has_landed):
    for files, message in history:
        last = commit(up, files if isinstance(files, dict) else {"f": files}, message)
    assert built(resolver, up) == (last if has_landed else proposed)


@pytest.mark.parametrize("how", ["--no-ff", "--ff-only"])
def test_a_merge_counts_until_it_is_reverted(resolver, up, proposed, how):
    git(up, "merge", how, "-m", "Merge", "feature")
    assert commit(up, {"f": LATER}) == built(resolver, up)
    commit(up, {"f": TEXT})
    assert built(resolver, up) == proposed


def test_without_the_head_the_named_commit_must_still_be_there(resolver, up, proposed):
    git(up, "update-ref", "-d", "refs/pull/12/head")
    assert commit(up, {"f": FIXED}, SUBJECT) == built(resolver, up)
    commit(up, {"f": TEXT}, "Back out: Fix it (#12)")
    with pytest.raises(ConfigError, match="no commit shows that main has the change"):
        built(resolver, up)
