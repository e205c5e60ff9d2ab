"""From data to sufficient statistics, and from those to a criterion's terms and the posterior."""
