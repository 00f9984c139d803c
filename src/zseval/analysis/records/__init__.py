"""Results as the plain records of the JSON, the CSV and the Python interface."""
