"""What the chat protocols share: which posted message is news, and where its reply stands in the log."""
