"""The one way from gin files and bindings to a run: its config, its code and its folder."""
