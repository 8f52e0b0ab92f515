"""The migrator for C++, on tree-sitter. It edits bytes, so the encoding never matters."""
