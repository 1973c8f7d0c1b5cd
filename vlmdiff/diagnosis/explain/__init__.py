"""The only place that turns differences into sentences and fixes."""
