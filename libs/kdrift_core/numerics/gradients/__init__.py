"""Quick linear and convolution layers, and the gradients of single samples."""
