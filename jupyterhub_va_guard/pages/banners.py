"""What the hub's own pages say: a student's trouble, and on the admin page how many have one."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from ..rules import for_banners, for_users
from ..rules.decision import Mode
from ..rules.incidents import count
from . import scopes
from .present import State, Trouble, troubles
from .source import Source, Users

# Markup.format escapes its arguments, whatever a site has set for its templates.
_BANNER = Markup('<div class="container alert alert-{} va-guard-banner" role="status">{}</div>')


def for_student(source: Source, users: Users, name: str) -> Markup:
    if source.parts.mode is Mode.OBSERVE:  # in which users see nothing of the guard
        return Markup()
    own = troubles(source, users, lambda user, _: user == name) or ()
    texts = {_sentences(trouble, name): trouble.state for trouble in own}
    return Markup().join(
        _BANNER.format(
            "info" if state is State.AT_RISK else "danger",
            for_users.with_contact(text, source.options.contact),
        )
        for text, state in texts.items()
        if text
    )


def for_admin(source: Source, users: Users, parsed_scopes: Mapping[str, Any], url: str) -> Markup:
    found: Sequence[Trouble] = troubles(source, users, scopes.coverage(parsed_scopes, users)) or ()
    if not (names := {each.user for each in found if each.user}):
        return Markup()
    who = f"{count(len(names), 'user')} {'has' if len(names) == 1 else 'have'}"
    link = Markup(
        '{} trouble with their files. <a class="alert-link" href="{}">See who, and why</a>.'
    )
    return _BANNER.format("warning", link.format(who, url))


def _sentences(trouble: Trouble, name: str) -> str:
    case, decision = trouble.case, trouble.decision
    if trouble.state is State.SHOWN_AS_RUNNING:
        return for_banners.ON_A_LOST_MACHINE
    if trouble.state is State.AT_RISK:  # with no pin to come, the files have reached another node
        return for_banners.WILL_BE_PINNED if trouble.may_pin else ""
    if case and decision:
        notice = for_users.about(case, decision, name)
        return f"{notice.cause} {notice.afterwards}".strip()
    return for_banners.about_a_start(trouble.reason, has_failed=trouble.state is State.FAILED)
