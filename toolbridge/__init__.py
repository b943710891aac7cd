"""Durable LLM tool-calling agents on Temporal."""
