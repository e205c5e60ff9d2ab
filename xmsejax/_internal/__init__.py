"""What every layer may use: checks, pytrees, loops, threads and display."""
