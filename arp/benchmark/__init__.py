"""The questions: ARPGrounding's pairs and the pointing game's trials, read from files or built anew."""
