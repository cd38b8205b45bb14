"""The panels of a run's page, one in each module. `kdrift_dashboard.registry` lists them.

Views never import one another: they are linked only through the `Selection`. A letter in a module's docstring names
its part of the paper's Figure 1.
"""
