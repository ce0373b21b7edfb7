"""The verdicts and times of earlier runs. Reports show them, and nothing that judges a run reads them."""
