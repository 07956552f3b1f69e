"""Results as tables, a chart, and the figures in the manual."""
