"""What is shown to people. Takes records and queries nothing."""
