apiVersion: v2
name: va-guard
description: The rights that jupyterhub-va-guard needs, confined to one hub's volumes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
