"""`headrace doctor`: tries everything that a project is set up to reach, and changes nothing."""
