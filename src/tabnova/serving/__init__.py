"""Prediction over HTTP (the serve extra) and on a Dask cluster (the cluster extra)."""
