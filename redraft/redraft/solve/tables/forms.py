"""Part of solution.py: the kinds of cell that new rows must spell as the table does."""

FORMS = {
    "numbers": r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf)",
    "dates such as 2024-02-01": r"\d{4}-\d\d-\d\d(?:[ T].+)?",
    "True or False": r"True|False|TRUE|FALSE|true|false",
}
