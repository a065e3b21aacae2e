"""The Open Inference Protocol over HTTP, with its binary tensor extension."""
