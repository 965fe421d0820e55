"""`qcade export`: a folder that others can use, with or without Qcade."""
