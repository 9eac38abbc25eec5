"""The built-in estimators: recipes over models/ and inference/."""
