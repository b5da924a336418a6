"""CSV and TSV tables, which several formats share: their cells, columns, layout and rows."""
