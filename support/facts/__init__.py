"""Text in, facts out: tags and steps, answers, arithmetic and loops. It needs only `support.records`."""
