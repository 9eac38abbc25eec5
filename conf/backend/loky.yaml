name: loky  # worker processes on this machine
