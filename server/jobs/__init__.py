"""Long work that outlives its request, and the server too."""
