"""Durable work: posting and answering, the worker, and what is pending."""
