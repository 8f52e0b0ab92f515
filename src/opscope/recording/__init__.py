"""The life of a recording: `profile`, its schedule, its session and its labels."""
