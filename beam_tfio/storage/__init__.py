"""URLs, matching, compression streams, retries and the commit."""
