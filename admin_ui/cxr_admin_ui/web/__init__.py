"""What every page and API route shares: access, input and output."""
