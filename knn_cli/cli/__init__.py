"""The command-line interface: option parsing, process handling, commands and reports."""
