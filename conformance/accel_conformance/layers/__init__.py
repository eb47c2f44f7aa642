"""The one module that failure scripts of release 0.1 import by this path."""
