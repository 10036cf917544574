"""The torch backend of prediction: device selection, the network runner and the fitted model."""
