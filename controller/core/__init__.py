"""The decisions, as synchronous code with the time passed in. Each part imports only those before it.

`revision`, `pod`, `node`, `pool` and `function` hold the facts and the rules about one such thing. `state`
holds all that one leader knows. A handler in `events` records what has happened, which marks what it touched
on the `agenda`. `settle` then draws the consequences, and has `dispatch` start the loads.
"""
