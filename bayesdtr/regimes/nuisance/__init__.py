"""Treatment, censoring and outcome models, each refitted under many weights at once."""
