"""Runs a function that is not one program as fused regions and compiled loops, with Python between.

The function is rewritten as it first runs. `deciding` sees the real values at each statement and
makes an item of `blocks` there, `lifting` what cannot be traced out of the expression around it.
`writing` turns the items into a new function, with a call of `exploring` where none has been made
yet. A region or a loop either does all its statements or nothing, and then they run as written.

`lazy_lines` looks at what the lines in Python would do with lazy arrays.
`surveying` makes the same decisions without making the call, for `explain()` and `strict`.
"""
