"""A month's attainment and error budget, from the hourly totals that outlast the requests."""
