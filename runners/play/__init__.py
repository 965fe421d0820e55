"""`qcade play`: play by keyboard, under the same env settings as an agent."""
