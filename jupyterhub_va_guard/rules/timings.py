"""The guard's timings, in seconds. Each constant has one purpose, and says why it has its value."""

# What Kubernetes does

KUBELET_REPORT = 12.0
"""A kubelet reports its unmounts every 10 s, and an ordinary detach begins only after that."""
CONTROLLER_CHECK = 60.0
"""The attach/detach controller notices a deleted attachment only at a check, once a minute."""
FORCED_DETACH = 360.0
"""Kubernetes takes a volume from a lost node this long after the last pod there has gone."""
ATTACH_START = 5.0
"""Kubernetes creates the attachment for a free volume within this time of the pod's binding."""
CLOUD_EVENT_DELAY = 5.0
"""The cloud controller's Event about a deleted Node can arrive this long after the deletion."""
CLAIM_REMOVAL = 5.0
"""A claim that is being deleted disappears within this time after its last pod."""
PREEMPTION = 45.0
"""A pinned pod gets this long to be scheduled. The pods that it preempts have 30 s to end."""

# Proofs

SETTLE = 15.0
"""A state must last this long to count. A live kubelet reports and renews its Lease every 10 s."""
DETACH_NOT_FOUND = 5.0
"""A driver's NotFound must last this long, which covers the attacher's first retries."""
EVIDENCE_LIFETIME = 15.0
"""A write may rest on reads of this age. That leaves room for a slow API and a full node."""
EVIDENCE_LIFETIME_ON_A_READY_NODE = 3.0
"""A pod can arrive on a Ready node at any time, and no precondition of a write covers that."""
ATTACHMENT_LIST_LIFETIME = 10.0
"""Listing all attachments is costly, so the repairs of several nodes share one list."""

# Reading a node's Lease

LEASE_READ_INTERVAL = 2.0
"""At this rate the guard knows of a renewal well within the settle time."""
LEASE_READ_INTERVAL_IN_A_DRAIN = 5.0
"""A drain can last for hours, so the Lease is read less often while no decision waits for it."""
LEASE_FOLLOWING = 5.0
"""The guard keeps reading a Lease for this long after a decision last depended on it."""

# The controller

RESYNC_INTERVAL = 60.0
"""Every volume is reconciled this often, even if no watch has reported a change."""
SPOT_CHECK_INTERVAL = 15.0
"""One stuck volume is compared with a fresh read this often, to detect a silent watch."""
WRITE_TO_WATCH = 5.0
"""A write is not repeated within this time, because the watch may not have shown it yet."""
RELEASE_LEAD = 5.0
"""Pods keep off a node from this long before a release there is due."""
RELEASE_OVERDUE = 20.0
"""A release that was due this long ago has had a retry, and pods no longer keep off its node."""
LEAK = 60.0
"""An ordinary detach is over this long after the stop."""
SLOW_DETACH = 600.0
"""A driver that reports no error can take this long under load, without being stuck."""
OWN_LEASE_RENEWAL = 20.0
"""The guard renews its own Lease this often. The Lease lasts for three renewals."""

# Requests and watches

REQUEST_TIMEOUT = 20.0
WRITE_TIMEOUT_ON_THE_SERVER = 8
"""The API server drops a write after this time, so that it cannot queue while its proof ages."""
FIRST_RETRY = 0.25
LONGEST_RETRY = 15.0
"""A failed watch or repair backs off up to this, so that a newly granted right is used soon."""
WATCH_TIMEOUT = 120
TRIAL_WATCH_TIMEOUT = 1
"""A watch that was silent is trusted again once the API server has ended one this short."""
WATCH_LAG = 2.0
"""A working watch may be this far behind, for example while it connects again."""
WATCH_CATCH_UP = 5.0
"""A watch that has not shown a change this long after a fresh read did is taken to be silent."""
WATCH_OUTAGE = 5.0
"""Watches drop routinely. One that has not come back after this time has failed."""
IDLE_NAMESPACE = 120.0
"""A profile's namespace is watched for this long after the last start, poll or stop there."""

# Polling what is in memory and cannot announce a change, such as KubeSpawner's pod reflector

POLL_INTERVAL = 1.0
FAST_POLL_INTERVAL = 0.1
FAST_POLLING = 5.0
"""A spawn polls fast for this long while it waits for the scheduler, or for a pod's removal."""

# Requests during a spawn or a stop

CACHE_WAIT = 2.0
"""A spawn waits this long for the cache to fill. After that, it creates its pod without."""
SPAWN_REQUEST_TIMEOUT = 5.0
"""A user waits for these requests, so they get less time than the controller's."""
SPAWN_REQUESTS_TIMEOUT = 2 * SPAWN_REQUEST_TIMEOUT
"""This limit is for several requests, of which each needs the answer of the one before."""
FINAL_READ_TIMEOUT = 1.0
"""The read that confirms why a spawn has timed out must fit in TIMEOUT_MARGIN."""
REREAD_INTERVAL = 5.0
"""While no watch shows a pod, the guard reads that pod this often."""

# Spawns and stops

GRACE = 3
"""A kubelet gets this long to end a pod and unmount its volumes, before the guard goes on."""
SCHEDULER_WAIT = 3.0
"""A placed pod's Secret, Service and hook wait this long for the scheduler to accept the pod."""
FAILING_WHEN_PINNED = 7.0
"""An error that recurs for this long ends a pin. A kubelet's fifth try comes after 7.5 s."""
FAILING_WHEN_UNPINNED = 55.0
"""An error that recurs for this long moves any pod. A kubelet's eighth try comes after 63.5 s."""
ATTACHED_ELSEWHERE_ERROR = 5.0
"""A driver must say for this long that another machine has the disk, before a pod follows it."""
RECENT_ERROR = 5.0
"""A pod is moved only this soon after its error recurred, since the error may have ended later."""
SLOW_STEP = 30.0
"""After this long the spawn page names a step that reports no error."""
PIN_RETRY = 60.0
"""After a pin to a stuck volume has failed, its error gets this long to end before a second pin."""
SICK_NODE = 600.0
"""Pods keep off a node for this long after it failed a volume that then worked elsewhere."""
MOVE = 30.0
"""A start on another node needs at least this long: a detach, an attach and two kubelet reports."""
TIMEOUT_MARGIN = 3.0
"""The guard fails a spawn this long before the hub's own timeout, which would name no cause."""
