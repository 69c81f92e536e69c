"""Examples and SequenceExamples, to and from columns."""
