"""Table preparation, file formats and the fitted model. It imports neither torch, scikit-learn nor CatBoost."""
