"""Readers of other tools' files, for the replay that the C command also runs."""
