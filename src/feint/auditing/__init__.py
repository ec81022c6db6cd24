"""One audit from end to end, and what can be done with a finished one."""
