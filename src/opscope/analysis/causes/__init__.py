"""The causes of slow steps, and the places in the program where they arise."""

from opscope.analysis.causes.finding import Finding as Finding  # pickles from version 0.1 look for it here
