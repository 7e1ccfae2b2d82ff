"""Tools: each fits something and writes it into an AnnData."""
