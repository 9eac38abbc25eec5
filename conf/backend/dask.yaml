name: dask
address: null  # of a running scheduler, as in tcp://head-node:8786; null: start a local cluster
