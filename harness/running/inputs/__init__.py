"""What a user's method reads besides its task: files, directories, environment variables and libraries.

No key can foresee these, so a trial's record lists each with its state, and answers only while they are unchanged.
"""
