"""What each event does to the cursor. `fold.py` has the table that leads here."""
