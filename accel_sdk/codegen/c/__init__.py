"""The printer, which spells scheduled IR in a C-like language and decides nothing."""
