"""Models in which each task has its own part. `subnetwork(task)` gives that part's masks to the recorder."""
