"""Ed25519 keys, and the DSSE envelopes that carry their signatures."""
