"""Keys, secrets, and the tokens that runs fetch, which travel through a flow encrypted."""
