apiVersion: v2
name: va-guard
description: Start JupyterHub servers whose volume is still attached to another node
version: 0.3.0
appVersion: 0.3.0
keywords: [jupyterhub, kubespawner, csi, volumeattachment]
kubeVersion: ">=1.30.0-0"
