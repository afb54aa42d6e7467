"""A real one-node Kubernetes, with kubelet, containerd, kube-proxy, DNS and NetworkPolicies. It needs root.

    with Node.started() as node:
        node.load(*images.ours())
        node.install({"controller": {"replicas": 1}})
        node.run("kubectl", "get", "pods", "--all-namespaces")

Each node has mount, network, PID and cgroup namespaces of its own and no route out, so several can run at
once. Its pod and Service addresses exist only inside: a test or benchmark that calls them starts itself again
with `node.call(...)`, and finds the node there with `Node.current()`. Policies bind pods, and not the node's
own processes, as on any cluster. From inside, `workers.started(node)` adds two more nodes.
"""
