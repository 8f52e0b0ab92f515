"""The objects that users read, such as profiles, events and rows, and the table of each report."""
