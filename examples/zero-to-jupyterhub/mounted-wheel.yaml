# Needs no image build: Python imports the guard straight from a mounted wheel.
# Give helm the wheel with --set-file hub.extraFiles.va-guard.binaryData=va-guard.b64
hub:
  extraFiles:
    va-guard:
      mountPath: /opt/va-guard.whl
  extraEnv:
    PYTHONPATH: /opt/va-guard.whl
