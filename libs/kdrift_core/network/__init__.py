"""A model's forward pass, stored as data and run without the model's code.

A `Graph` is the stored list of operators. A `Program` is a graph made ready to run, and a `Network` is a program with
one stage's weights. program.py defines the terms "step", "fixed" and "folded".
"""
