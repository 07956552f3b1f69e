"""What a trigger needs to answer HTTP: routes, requests and replies. `server` does the listening."""
