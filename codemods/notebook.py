"""An earlier import path."""

from codemods.old_paths import forward

forward(__name__)
