"""The torch modules of the network, and their configuration. This package reads no dataframes or files."""
