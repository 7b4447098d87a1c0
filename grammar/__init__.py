"""The Lark grammar, the JSON Schemas and the editor syntax."""
