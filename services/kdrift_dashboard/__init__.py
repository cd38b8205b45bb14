"""The dashboard: linked views of a run, which it reads from the HTTP API with the viewer's own token.

A request passes through web/, render/ and pages/ to the views in `registry.py`. Each view draws from a `Scene`.
"""
