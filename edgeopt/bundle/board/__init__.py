"""What runs on the board. `script.py` makes one file of it, with all that it uses of edgeopt.

All of that has to run on Python 3.7, with NumPy and Pillow alone.
"""
