"""A real control plane and a real hub, with simulated kubelets and disks. See CONTRIBUTING.md."""
