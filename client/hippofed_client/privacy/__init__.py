"""What a site does to keep its privacy budget: clipping, noise and the ledger."""
