"""The members of the ensemble: their interface, the linear model and the trees."""
