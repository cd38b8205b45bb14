"""Models in which each task has its own part. `subnetwork(task)` gives the masks of that part to the recorder."""
