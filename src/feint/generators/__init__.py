"""Networks that make examples or queries in one pass, and the games that train them."""
