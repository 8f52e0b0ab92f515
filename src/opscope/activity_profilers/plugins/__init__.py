"""Plug-ins, which add their own events to a recording."""
