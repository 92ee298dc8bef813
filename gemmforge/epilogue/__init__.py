"""The epilogue language: its operations, its parser and its IR."""
