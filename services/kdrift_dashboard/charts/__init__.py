"""Parts of figures and panels that several views share."""
