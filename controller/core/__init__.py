"""Every decision, as synchronous code with time passed in.

`fleet` holds one leader's state: a `Slot` per pod, a `Pool` per Environment and a `Lender` per Function.
`calls`, `pods`, `changes`, `reaper` and `rollout` each apply one kind of news to it, and `steps` says what
must then be written to a pod.
"""
