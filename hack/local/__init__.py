"""The local cluster: a real control plane and a stand-in for the node, on loopback and without root."""
