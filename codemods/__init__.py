"""The migrator, which rewrites source files and reports findings. It never imports torch or the code that it reads."""
