"""Tunix's models on a mesh: loading, LoRA, sampling and export."""
