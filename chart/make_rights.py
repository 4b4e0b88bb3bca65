"""Rewrites the files of the chart that are made from the code. `make reference` runs it."""

import json
import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import yaml

from jupyterhub_va_guard.cli.manifests import Grant, objects
from jupyterhub_va_guard.kube.rights import FOR_MODE
from jupyterhub_va_guard.rules import drivers

CHART = Path(__file__).parent
HEADER = """\
{{- /* Made by `make reference`. Edit cli/manifests.py or kube/rights.py. */}}
{{- $values := include "va-guard.values" . | fromJson }}
{{- $labels := include "va-guard.labels" . }}
{{- $annotations := include "va-guard.annotations" . }}
{{- $namespace := .Release.Namespace }}
{{- $hub := $values.serviceAccount }}
{{- $prefix := $values.userNamespacePrefix }}
{{- $sweep := ternary $values.sweep.serviceAccount "" $values.sweep.enabled }}
{{- $case := print $values.mode (and $prefix "+prefix") (and $sweep "+sweep") }}
"""
NAMESPACE, HUB, PREFIX, SWEEP = (f"{{{{ ${v} }}}}" for v in ("namespace", "hub", "prefix", "sweep"))
COMMON_METADATA = "\nmetadata:\n  labels: {{ $labels }}\n  annotations: {{ $annotations }}\n"


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True

    def represent_str(self, text):
        # In quotes, a namespace such as 123 stays a string.
        style = '"' if re.search("[{']", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_representer(str, Dumper.represent_str)


def rights():
    """Each distinct object once, for the combinations of values that have it."""
    cases = defaultdict(list)
    combinations = list(product(FOR_MODE, (None, PREFIX), (None, SWEEP)))
    for mode, prefix, sweep in combinations:
        for item in objects(Grant(NAMESPACE, HUB, mode, prefix, sweep)):
            text = yaml.dump(
                item, None, Dumper, default_flow_style=None, sort_keys=False, width=9999
            )
            text = text.replace("\nmetadata:\n", COMMON_METADATA, 1)
            cases[text].append(mode + "+prefix" * bool(prefix) + "+sweep" * bool(sweep))
    parts = [HEADER]
    for text, names in cases.items():
        if len(names) == len(combinations):
            parts.append(f"---\n{text}")
        else:
            condition = f"has $case (list {' '.join(map(json.dumps, names))})"
            parts.append(f"{{{{- if {condition} }}}}\n---\n{text}{{{{- end }}}}\n")
    return "".join(parts)


def drivers_that(holds):
    """A regular expression for the names of the drivers of which `holds` is true."""
    rows = (row for row in drivers.DRIVERS if holds(row.name))
    names = dict.fromkeys(r"(.*\.)?" * row.prefixed + row.name.replace(".", r"\.") for row in rows)
    return f"^({'|'.join(names)})$"


def generated():
    """What templates/_values.tpl needs to know. A template cannot read values.yaml itself."""
    facts = {
        "madeBy": "make reference",
        "defaults": yaml.safe_load((CHART / "values.yaml").read_text()),
        "driversThatNeverFence": drivers_that(drivers.never_fences),
        "driversOfBlockDevices": drivers_that(drivers.serves_block_devices),
    }
    return json.dumps(facts, indent=2) + "\n"


def files():
    return {CHART / "templates/rights.yaml": rights(), CHART / "files/generated.json": generated()}


if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text)
