"""Changes. Only the single writer runs this code, inside the transaction of a batch."""
