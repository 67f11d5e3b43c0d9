"""Start, check and stop a model server."""

# What Redraft and the server's own process both know.
FACTS_VARIABLE = "SERVED_MODEL_FACTS"
KEY_VARIABLE = "VLLM_API_KEY"
TEMPLATE_ROUTE = "/redraft/template"
