"""What a fused function reads: a stand-in for each value, and guards that keep the trace valid."""

# What is found where there is no such attribute, global or item. The C entry gives it too.
ABSENT: object = object()
