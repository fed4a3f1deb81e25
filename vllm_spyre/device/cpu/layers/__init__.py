"""The CPU's layers. Between two matrix products, each torch call costs more than its arithmetic, so they make few."""
