"""The training methods, one in each file. `kdrift_train.registry` lists them."""
