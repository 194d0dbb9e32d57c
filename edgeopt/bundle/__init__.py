"""The files that a run hands over, and how they take their places in a folder."""
