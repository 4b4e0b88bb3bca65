"""A node with a model of the kubelet, in the test's own process."""
