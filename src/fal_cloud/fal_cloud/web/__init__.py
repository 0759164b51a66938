"""The HTTP server: the API for robots and operators, and the web app."""
