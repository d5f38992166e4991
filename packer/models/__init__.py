"""The neural models and signal analysis that stages run. None of them knows about corpora or releases."""
