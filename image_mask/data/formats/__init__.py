"""One module for each annotation format. Each offers `read(root, problems) -> Listing | None`."""
