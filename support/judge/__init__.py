"""The judge: one call per group, validated and cached."""
