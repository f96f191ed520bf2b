"""A run as a terminal report, HTML, Markdown and JUnit."""
