"""The causes of slow steps, and the places in the program where they arise."""
