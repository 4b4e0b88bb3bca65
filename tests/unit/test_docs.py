import re
import subprocess
import sys

from jupyterhub_va_guard.rules.decision import Reason
from testbed.hub.process import ROOT


def test_reference_is_what_make_reference_gives():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_reference.py"], text=True)
    assert made == (ROOT / "docs/reference.md").read_text()


def test_runbook_has_every_reason():
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in runbook] == []


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
