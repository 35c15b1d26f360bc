"""Readers for tabular data: CSV, TSV, JSON Lines, Parquet, data frames and event logs."""
