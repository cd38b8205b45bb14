"""The pages, and the frame around each panel."""
