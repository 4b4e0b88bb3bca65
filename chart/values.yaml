# Install this chart in the hub's namespace.

# The hub's service account.
serviceAccount: hub

# As c.VAGuard.mode: repair, pin or observe. Only repair may change attachments and nodes.
mode: repair

# With enable_user_namespaces: how all of this hub's user namespaces, and no others, begin.
userNamespacePrefix: ""

# Also keep the hub from removing other volumes from a node's volumesInUse.
# This slows every kubelet's status update; see docs/rights.md.
confineNodeEdits: false

# Runs `va-guard sweep` under the hub's account. Outside mode repair it is a dry run.
sweep:
  enabled: false
  # An image with va-guard installed, such as your derived hub image.
  image: ""
  imagePullSecrets: []
  everySeconds: 30
  # Keep these three equal to the hub's options.
  exclusiveDrivers: []
  forceDrivers: []
  forceAfter: 120
  resources:
    requests: { cpu: 20m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
