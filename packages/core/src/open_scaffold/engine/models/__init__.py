"""One model turn, and the connections to servers of tools."""
