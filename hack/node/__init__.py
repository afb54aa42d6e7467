"""A real one-node Kubernetes, with kubelet, containerd, kube-proxy and DNS. It needs root.

    with Node.started() as node:
        node.load(*images.ours())
        node.install({"controller": {"replicas": 1}})
        node.run("kubectl", "get", "pods", "--all-namespaces")

Each node has mount, network, PID and cgroup namespaces of its own and no route out, so several can run at
once. Its pod and Service addresses exist only inside: a test or benchmark that calls them starts itself again
with `node.call(...)`, and finds the node there with `Node.current()`.
"""
