# A first look: the guard changes nothing, and logs what it would have done.
hub:
  config:
    JupyterHub:
      spawner_class: va-guard
    VAGuard:
      mode: observe
