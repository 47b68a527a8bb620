"""A finished run's results: the loader of its tables, and the HTML report and figures drawn from them."""
