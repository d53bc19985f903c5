"""Prompts: public sources, generated problems, your own files, and the mix."""
