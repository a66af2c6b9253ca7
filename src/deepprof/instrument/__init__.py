"""ClickHouse's SYSTEM INSTRUMENT statements, for any program with sleds."""
