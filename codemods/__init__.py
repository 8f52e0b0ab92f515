"""The migrator: source in, source and findings out. It never imports torch or the code that it reads."""
