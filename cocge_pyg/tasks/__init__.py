"""From data and settings to what a model trains on."""
