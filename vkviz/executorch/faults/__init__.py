"""What ExecuTorch refuses or gets wrong, and in which releases."""
