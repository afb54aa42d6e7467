"""The decisions about pods, pools and functions, as synchronous code with the time passed in.

`state` holds what one leader knows: a `PodState` for each pod, a `Pool` for each Environment and a
`FunctionState` for each Function. `on_call`, `on_pod`, `on_spec` and `reaper` each apply one kind of event
to it. `pod_actions` says what must then be written to a pod, and `rollout` to a pool's Deployment.
"""
