"""A trained or published detector, run on a user's images."""
