"""`qcade play`: a person at the keyboard, under an agent's protocol."""
