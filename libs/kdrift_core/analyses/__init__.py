"""One module for each analysis, with a function `compute`. Equations and sections are the KnowledgeDrift paper's.

Li, Xu, Chao and Shen, "Visual Analytics on Network Forgetting for Task-Incremental Learning", 2023.
"""
