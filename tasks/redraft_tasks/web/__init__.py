"""Search and pages, from the web or from a folder of documents."""
