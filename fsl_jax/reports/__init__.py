"""Statistics, tables and the HTML page. They need results alone, and no model."""
