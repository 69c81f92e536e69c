"""The behaviour that differs between kinds of storage, kept out of the other modules.

`Store` has the defaults for an unknown filesystem. Its subclasses override what differs.
"""
