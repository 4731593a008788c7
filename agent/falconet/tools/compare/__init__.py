"""The work of `falconet compare`: how well a shadow model agrees with its real model."""
