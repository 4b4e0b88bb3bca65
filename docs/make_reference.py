"""Prints reference.md from the traits, the parser and the metrics. `make reference` saves it."""

from prometheus_client import REGISTRY

from jupyterhub_va_guard import VAGuard
from jupyterhub_va_guard.cli.arguments import parser
from jupyterhub_va_guard.hub import metrics


def table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def options():
    for name, trait in VAGuard.class_traits(config=True).items():
        default = trait.default()
        shown = "[]" if default == frozenset() else repr(default)
        yield f"`{name}`", f"`{shown}`", " ".join(trait.help.split())


def verbs():
    return parser()._subparsers._group_actions[0].choices


def commands():
    return ((f"`va-guard {name}`", verb.description) for name, verb in verbs().items())


def arguments():
    found = {}
    for name, verb in verbs().items():
        for action in verb._actions[1:]:
            value = action.metavar or "/".join(action.choices or ())
            spelling = f"{', '.join(action.option_strings)} {value}".strip()
            found.setdefault((spelling, action.help), []).append(name)
    for (spelling, meaning), names in found.items():
        others = [name for name in verbs() if name not in names]
        which = f"not {others[0]}" if len(others) == 1 else ", ".join(names) if others else "all"
        yield f"`{spelling}`", which, meaning


def series():
    # A family's labels are those of its samples, which exist from the start.
    metrics.CONTROLLER.start("repair", observing=False)
    for family in REGISTRY.collect():
        if family.name.startswith(metrics.CONTROLLER.prefix):
            name = family.name + "_total" * (family.type == "counter")
            labels = ", ".join(label for label in family.samples[0].labels if label != "le")
            yield f"`{name}`", family.type, labels, family.documentation


print(f"""\
# Reference

<!-- Made by `make reference`. Edit the source or make_reference.py. -->

## Options

With the va-guard chart, set them in [its values](../chart/README.md#values). Otherwise set them
as `c.VAGuard.NAME`, or under `hub.config.VAGuard` in zero-to-jupyterhub's values.

{table(["Option", "Default", "Meaning"], options())}

If a running server's claims are not just the one that KubeSpawner made, the guard lists them in its
saved state, under `va_guard_claims`. Plain KubeSpawner ignores that key.

## Commands

{table(["Command", "What it does"], commands())}

They find the cluster as kubectl does, or use the pod's service account. A kubeconfig that
impersonates (`as:`) or names a SOCKS proxy is refused. Results go to stdout and all else to stderr.
`-o json` and `-o yaml` give an object with `items`; `sweep --every` gives each item as it ends.
A TIME is `90`, `90s`, `2m` or `1h`.

`status`, `explain` and `doctor` use the options of the running guard, unless flags override them.
`sweep` and `release` change the cluster, so they use only their flags. They do not trust what the
hub says about its options, because a compromised hub could forge that.

{table(["Argument", "Commands", "Meaning"], arguments())}

You can also give a target in kubectl's other spellings (`persistentvolume NAME`), or as a bare
name. A pod that is gone is matched to its claim by KubeSpawner's default names. A user means that
user's own volumes, with the home first. `explain` also shows a shared claim if it has a problem.
To release a shared claim, name it as `pvc/NAME`.

`status`, `explain` and `release` read the running guard's record. If the guard refuses a repair
that looks safe from one look at the cluster, they show the guard's reason. `STUCK FOR` comes from
the record too. With no guard running, it is known only for a node that is not Ready, and for a
failing attach.

`release` shows the evidence and the risk, asks once, and waits until the volumes are free. It
refuses a volume that is used by a pod on a Ready node, or by an unscheduled pod. If the node is
not Ready or is deleted, it force-deletes the user's server there. It never deletes any other pod.

A verdict is what the guard will decide if nothing changes. In JSON, `automatic` says whether a
running guard will make the repair.

| Verdict | Meaning |
| --- | --- |
| `stuck` | It needs you. `explain` shows the steps |
| `repairable` | A repair is safe. A running guard or `sweep --apply` can make it |
| `busy` | Kubernetes or the driver is working on it |
| `ok` | The volume is in use, or the attachment blocks nothing |

A sweep's result is `would-repair`, `repaired`, `gone-already`, `changed` (no longer safe or
needed), `still-attached` or `failed`.

| Exit code | Meaning |
| --- | --- |
| 0 | Done, whatever `status` and `explain` show |
| 1 | A release was refused, declined or unfinished; a repair failed; `doctor` found a problem |
| 2 | Bad arguments |
| 3 | No cluster, a wrong context, or a missing right |
| 4 | No such target, or the namespace has no hub |
| 130 | Interrupted |

## Metrics

They are on `/hub/metrics`, under the hub's own prefix. `sweep --metrics-port` serves all but those
about spawns, and `/healthz`, which fails while it cannot read the cluster. The
[runbook](runbook.md) lists the reasons.

{table(["Metric", "Type", "Labels", "Meaning"], series())}""")
