import json
import re
from dataclasses import replace

import pytest
from cases import VIEWER, case
from hypothesis import given
from hypothesis import strategies as st
from test_decide import TABLE

from jupyterhub_va_guard.rules import for_admins, for_teachers, for_users
from jupyterhub_va_guard.rules.decide import decide
from jupyterhub_va_guard.rules.decision import Policy, Reason


@pytest.mark.parametrize("facts", [row[0] for row in TABLE.values()], ids=TABLE)
def test_user_reads_no_kubernetes_words_and_a_stuck_admin_gets_a_command(facts):
    decision = decide(facts, Policy())
    notice = for_users.about(facts, decision, "ada")
    sentence = notice.while_waiting + notice.if_it_fails
    assert not re.search(r"\b(pod|node|volume|claim|attachment|kubelet)", sentence, re.I)
    assert "will start" not in notice.if_it_fails
    assert (" run=" in for_admins.line_about("wait", facts, decision)) == decision.needs_an_admin


@pytest.mark.parametrize("server", ["secret-project", "", None])
@pytest.mark.parametrize("may_pin", [True, False])
def test_no_other_users_name_reaches_the_page(server, may_pin):
    facts = case(holders=(replace(VIEWER, name="jupyter-bob", user="bob", server=server),))
    sentence = for_users.about(facts, decide(facts, Policy(), may_pin=may_pin), "ada").while_waiting
    assert "someone else" in sentence and not re.search("bob|secret", sentence)


@given(st.text(min_size=1))
def test_any_text_stays_one_field_of_one_log_line(text):
    line = for_admins.log_line("wait", user=text, reason="holder")

    assert line.isprintable()
    value = re.fullmatch(r'va-guard: wait user=("(?:[^"\\]|\\.)*"|[^ "=]+) reason=holder', line)[1]
    assert (json.loads(value) if value.startswith('"') else value) == text


def test_drivers_error_cannot_steer_a_terminal_or_flood_the_page():
    facts = case(of_attachment={"deleting": True, "detach_error": "a\n\x1b[2Jb" + "!" * 5000})
    sentence = for_users.about(facts, decide(facts, Policy()), "ada").while_waiting
    assert sentence.isprintable() and len(sentence) < 800


@pytest.mark.parametrize(
    ("unused_for", "words"),
    [
        (0, "in about 6 minutes"),
        (200, "in about 3 minutes"),
        (340, "in about a minute"),
        (500, "stay"),
    ],
)
def test_page_counts_down_to_kubernetes_own_detach(unused_for, words):
    facts = case(ready=False, unchanged_for=unused_for)
    assert words in for_users.about(facts, decide(facts, Policy()), "ada").while_waiting


@pytest.mark.parametrize("facts", [row[0] for row in TABLE.values()], ids=TABLE)
def test_ready_node_is_never_called_unresponsive_and_room_is_advised_only_where_it_helps(facts):
    decision = decide(facts, Policy())
    if facts.host.ready:
        assert "not responding" not in for_users.about(facts, decision, "ada").while_waiting
    line = for_admins.line_about("wait", facts, decision)
    assert ("make room" in line) == (decision.reason == "still-mounted")


def test_every_reason_has_words_for_a_teacher_even_one_from_another_version():
    assert "(flood)" in for_teachers.why("flood")
    for reason in Reason:
        assert for_teachers.about_a_start(reason, has_failed=False).what_to_do
