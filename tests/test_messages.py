import json
import re
from dataclasses import replace

import pytest
from cases import VIEWER, case
from hypothesis import given
from hypothesis import strategies as st
from test_decide import TABLE

from jupyterhub_va_guard import messages
from jupyterhub_va_guard.decide import decide
from jupyterhub_va_guard.decision import Policy


@pytest.mark.parametrize("facts", [row[0] for row in TABLE.values()], ids=TABLE)
def test_user_reads_no_kubernetes_words_and_a_stuck_admin_gets_a_command(facts):
    decision = decide(facts, Policy())
    notice = messages.for_user(facts, decision, "ada")
    sentence = notice.while_waiting + notice.if_it_fails
    assert not re.search(r"\b(pod|node|volume|claim|attachment|kubelet)", sentence, re.I)
    assert "will start" not in notice.if_it_fails
    assert (" run=" in messages.for_admin("wait", facts, decision)) == decision.needs_an_admin


@pytest.mark.parametrize("server", ["secret-project", "", None])
@pytest.mark.parametrize("may_pin", [True, False])
def test_no_other_users_name_reaches_the_page(server, may_pin):
    facts = case(holders=(replace(VIEWER, name="jupyter-bob", user="bob", server=server),))
    sentence = messages.for_user(
        facts, decide(facts, Policy(), may_pin=may_pin), "ada"
    ).while_waiting
    assert "someone else" in sentence and not re.search("bob|secret", sentence)


@given(st.text(min_size=1))
def test_any_text_stays_one_field_of_one_log_line(text):
    line = messages.log_line("wait", user=text, reason="holder")

    assert line.isprintable()
    value = re.fullmatch(r'va-guard: wait user=("(?:[^"\\]|\\.)*"|[^ "=]+) reason=holder', line)[1]
    assert (json.loads(value) if value.startswith('"') else value) == text


def test_drivers_error_cannot_steer_a_terminal_or_flood_the_page():
    facts = case(attachment={"deleting": True, "detach_error": "a\n\x1b[2Jb" + "!" * 5000})
    sentence = messages.for_user(facts, decide(facts, Policy()), "ada").while_waiting
    assert sentence.isprintable() and len(sentence) < 600
