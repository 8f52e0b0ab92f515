"""One module per kind of rewrite. Each adds edits and findings to a Plan."""
