"""A judged run as tables, and those as Markdown, HTML and JUnit XML. No statistic is made here."""
