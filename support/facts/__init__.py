"""Text in, facts out: tags and steps, answers, arithmetic, loops and pleas. It needs only `support.records`."""
