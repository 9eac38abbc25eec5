"""Newton and NUTS, for any model."""
