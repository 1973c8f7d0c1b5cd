"""The tables. A change here needs a migration in storage/migrations/versions."""
