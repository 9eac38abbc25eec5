"""What `fit` reads and writes for recordings. Unlike the rest, it plays no part in a study's estimates."""
