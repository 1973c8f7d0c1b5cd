"""An engine and a server for the toy that share no code with vlmdiff."""
