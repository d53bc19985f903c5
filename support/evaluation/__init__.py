"""What training did: held-out comparison, audit, plots and the report."""
