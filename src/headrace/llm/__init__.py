"""Language models: providers, the tool-calling loop and history windows."""
