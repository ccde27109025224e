"""The Python side of `fast`: building, loading and switching on the extension in `csrc/`."""
