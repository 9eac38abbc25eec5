name: ml
